"""A column may be transformed before its kernels are summed (Wand, Marron and Ruppert, 1991)."""

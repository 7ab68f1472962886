qgemm_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name=Conversion)
qgemm_tablegen(KernelPasses.td KernelPasses.h.inc -gen-pass-decls -name=Kernel)

qgemm_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name=Scheduling)
qgemm_tablegen(TuningPasses.td TuningPasses.h.inc -gen-pass-decls -name=Tuning)

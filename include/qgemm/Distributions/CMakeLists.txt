qgemm_tablegen(Distributions.td Distributions.h.inc -gen-attrdef-decls -attrdefs-dialect=qgemm)
qgemm_tablegen(Distributions.td Distributions.cpp.inc -gen-attrdef-defs -attrdefs-dialect=qgemm)

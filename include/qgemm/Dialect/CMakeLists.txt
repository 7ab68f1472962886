qgemm_tablegen(Dialect.td Dialect.h.inc -gen-dialect-decls -dialect=qgemm)
qgemm_tablegen(Dialect.td Dialect.cpp.inc -gen-dialect-defs -dialect=qgemm)
qgemm_tablegen(Types.td Types.h.inc -gen-typedef-decls -typedefs-dialect=qgemm)
qgemm_tablegen(Types.td Types.cpp.inc -gen-typedef-defs -typedefs-dialect=qgemm)

foreach(family Graph Quant Tile)
  qgemm_tablegen(${family}Attrs.td ${family}Enums.h.inc -gen-enum-decls)
  qgemm_tablegen(${family}Attrs.td ${family}Enums.cpp.inc -gen-enum-defs)
  qgemm_tablegen(${family}Attrs.td ${family}Attrs.h.inc -gen-attrdef-decls -attrdefs-dialect=qgemm)
  qgemm_tablegen(${family}Attrs.td ${family}Attrs.cpp.inc -gen-attrdef-defs -attrdefs-dialect=qgemm)
endforeach()

foreach(family Async Exchange Fold Fusion Graph Memory Plan Quant Tile)
  qgemm_tablegen(${family}Ops.td ${family}Ops.h.inc -gen-op-decls)
  qgemm_tablegen(${family}Ops.td ${family}Ops.cpp.inc -gen-op-defs)
endforeach()

qgemm_tablegen(Interfaces.td Interfaces.h.inc -gen-attr-interface-decls)
qgemm_tablegen(Interfaces.td Interfaces.cpp.inc -gen-attr-interface-defs)

# Generates the op and pass references in <build>/docs from the .td files.
add_custom_target(QGemmReference ALL)

# qgemm_reference(<page> <.td files> <mlir-tblgen flags>...)
function(qgemm_reference page files)
  list(TRANSFORM files REPLACE "(.+)" "include \"\\1\"\n")
  list(JOIN files "" text)
  set(source ${PROJECT_BINARY_DIR}/include/reference/${page}.td)
  file(CONFIGURE OUTPUT ${source} CONTENT "${text}")
  set(path ${PROJECT_BINARY_DIR}/docs/${page}.md)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE upstream)
  add_custom_command(OUTPUT ${path} DEPFILE ${source}.d DEPENDS ${source}
    COMMAND mlir-tblgen ${ARGN} ${upstream} -I${PROJECT_SOURCE_DIR}/include ${source}
      -o ${path} -d ${source}.d)
  add_custom_target(QGemmReference-${page} DEPENDS ${path})
  add_dependencies(QGemmReference QGemmReference-${page})
  install(FILES ${path} DESTINATION share/doc/qgemm COMPONENT Development)
endfunction()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/docs)
set(headers ${PROJECT_SOURCE_DIR}/include)
file(GLOB internal_ops RELATIVE ${headers} ${headers}/qgemm/Dialect/*Ops.td)
file(GLOB passes RELATIVE ${headers} ${headers}/qgemm/*/*Passes.td)
set(public_ops qgemm/Dialect/GraphOps.td qgemm/Dialect/QuantOps.td)
list(REMOVE_ITEM internal_ops ${public_ops})

qgemm_reference(ops "${public_ops}" -gen-dialect-doc -dialect=qgemm)
qgemm_reference(internal-ops "${internal_ops}" -gen-dialect-doc -dialect=qgemm)
qgemm_reference(passes "${passes}" -gen-pass-doc)

# libFuzzer targets. Only the sources named here are instrumented; being linked
# first, they take the place of their plain copies in the libraries.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "expected Clang for the fuzzers, but got ${CMAKE_CXX_COMPILER_ID}")
endif()

add_custom_target(qgemm-fuzzers)

# qgemm_add_fuzzer(<name> <target source> PARSER <sources>... LINK <targets>...)
function(qgemm_add_fuzzer name source)
  cmake_parse_arguments(ARG "" "" "PARSER;LINK" ${ARGN})
  list(TRANSFORM ARG_PARSER PREPEND ${PROJECT_SOURCE_DIR}/)
  set(target qgemm-fuzz-${name})
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  add_executable(${target} ${source} ${ARG_PARSER})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE ${sanitizers} -gline-tables-only -UNDEBUG)
  target_compile_definitions(${target} PRIVATE _GLIBCXX_ASSERTIONS)
  target_link_options(${target} PRIVATE ${sanitizers} LINKER:--gc-sections)
  target_link_libraries(${target} PRIVATE ${ARG_LINK})
  add_dependencies(qgemm-fuzzers ${target})
endfunction()

find_package(nlohmann_json 3.9 REQUIRED)

qgemm_add_fuzzer(attribute AttributeFuzzer.cpp
  PARSER lib/Dialect/Graph/Blocks.cpp lib/Dialect/Dialect.cpp lib/Dialect/Graph/GraphAttrs.cpp
    lib/Dialect/Tile/Layout.cpp lib/Dialect/Graph/QuantAttrs.cpp lib/Dialect/Graph/QuantFormula.cpp
    lib/Dialect/Tile/TileAttrs.cpp lib/Dialect/Tile/Types.cpp
  LINK QGemmDialect MLIRAsmParser)
qgemm_add_fuzzer(npy NpyFuzzer.cpp
  PARSER tools/qgemm-run/Npy.cpp lib/Harness/Array.cpp
  LINK QGemmHarness QGemmRuntime)
qgemm_add_fuzzer(plan PlanFuzzer.cpp
  PARSER lib/Runtime/Artifact.cpp lib/Runtime/Binding.cpp lib/Runtime/Plan.cpp
  LINK QGemmRuntime nlohmann_json::nlohmann_json)
qgemm_add_fuzzer(tuning TuningFuzzer.cpp
  PARSER lib/Scheduling/TuningFile.cpp
  LINK QGemmScheduling)

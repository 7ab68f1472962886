find_package(nlohmann_json 3.9 REQUIRED)
find_package(Threads REQUIRED)

# The objects go into libqgemm_runtime.so, and into libqgemm.so as well.
add_library(QGemmRuntime STATIC
  Artifact.cpp Binding.cpp Driver.cpp Error.cpp Fault.cpp Graphs.cpp
  HostCalls.cpp KnownCalls.cpp Module.cpp Plan.cpp
  Probe.cpp SideStream.cpp Staging.cpp)
target_link_libraries(QGemmRuntime
  PRIVATE nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
set_property(GLOBAL APPEND PROPERTY QGEMM_LIBRARIES QGemmRuntime)

add_library(qgemm_runtime SHARED $<TARGET_OBJECTS:QGemmRuntime>)
set_target_properties(qgemm_runtime PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(qgemm_runtime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(qgemm_runtime PRIVATE LINKER:--gc-sections,--no-undefined
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/tools/Exports.map)
qgemm_export(qgemm_runtime Runtime Unspecified)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/qgemm-c TYPE INCLUDE)

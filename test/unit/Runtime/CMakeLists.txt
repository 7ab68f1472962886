# Programs that test/python uses. A release carries them, so it can be tested.
add_library(qgemm_mock_driver SHARED MockDriver.cpp)
target_include_directories(qgemm_mock_driver PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)

add_executable(qgemm-test-launch LaunchFromC.c)
target_link_libraries(qgemm-test-launch PRIVATE qgemm_runtime)
add_executable(qgemm-test-aot ${PROJECT_SOURCE_DIR}/examples/aot/main.c)
target_link_libraries(qgemm-test-aot PRIVATE qgemm_runtime)
install(TARGETS qgemm_mock_driver qgemm-test-aot qgemm-test-launch
  COMPONENT Tests EXCLUDE_FROM_ALL)

find_path(QGEMM_CUDA_HEADERS cuda.h PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(QGEMM_CUDA_HEADERS)
  file(STRINGS ${QGEMM_CUDA_HEADERS}/cuda.h recent REGEX "cuTensorMapEncodeTiled\\(")
endif()
if(recent)
  add_library(QGemmCheckDriverABI OBJECT CheckDriverABI.cpp)
  target_include_directories(QGemmCheckDriverABI PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
  target_include_directories(QGemmCheckDriverABI SYSTEM PRIVATE ${QGEMM_CUDA_HEADERS})
else()
  message(STATUS "No cuda.h of CUDA 12 or later: the runtime is not checked against it")
endif()

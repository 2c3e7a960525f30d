# Under the real library's name, in a directory of its own, with hipRTC's companion as a link to it.
add_library(hip_double SHARED runtime/hip_double.cpp)
target_include_directories(hip_double PRIVATE ../src)
set_target_properties(hip_double PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 6 LIBRARY_OUTPUT_DIRECTORY hip-double)
add_custom_command(TARGET hip_double POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:hip_double> $<TARGET_FILE_DIR:hip_double>/libamd_comgr.so.2)

add_library(cuda_double SHARED runtime/cuda_double.cpp)
target_include_directories(cuda_double PRIVATE ../src)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY cuda-double)

add_library(doubles INTERFACE)
target_link_libraries(doubles INTERFACE hip_double cuda_double)
target_compile_definitions(doubles INTERFACE
  HIP_DOUBLE_PATH="$<TARGET_FILE:hip_double>" CUDA_DOUBLE_PATH="$<TARGET_FILE:cuda_double>")

test_program(process-tests runtime/process_test.cpp)
target_link_libraries(process-tests PRIVATE doubles)
suite(process process-tests)

test_program(runtime-tests runtime/concurrency_test.cpp runtime/hip_launch_test.cpp runtime/index_check_test.cpp
  runtime/miss_policy_test.cpp runtime/partition_test.cpp)
if(NOT KERNJIT_SANITIZE)
  target_sources(runtime-tests PRIVATE runtime/steady_state_test.cpp)
endif()
target_link_libraries(runtime-tests PRIVATE doubles)
suite(runtime runtime-tests)

# Loaded into other processes by tests/command/, to make their file system misbehave.
add_library(faulty_file_system MODULE command/faulty_file_system.cpp)
set_target_properties(faulty_file_system PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY .)

# Under the real library's name, in a directory of its own, with hipRTC's companion as a link to it.
add_library(hip_double SHARED runtime/hip_double.cpp)
target_include_directories(hip_double PRIVATE ../src)
set_target_properties(hip_double PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 6 LIBRARY_OUTPUT_DIRECTORY hip-double)
add_custom_command(TARGET hip_double POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:hip_double> $<TARGET_FILE_DIR:hip_double>/libamd_comgr.so.2)

test_program(runtime-tests runtime/concurrency_test.cpp runtime/hip_launch_test.cpp runtime/miss_policy_test.cpp)
if(NOT KERNJIT_SANITIZE)
  target_sources(runtime-tests PRIVATE runtime/steady_state_test.cpp)
endif()
target_compile_definitions(runtime-tests PRIVATE HIP_DOUBLE_PATH="$<TARGET_FILE:hip_double>")
target_link_libraries(runtime-tests PRIVATE hip_double)
suite(runtime runtime-tests)

# Loaded into other processes by tests/command/, to make their file system misbehave.
add_library(faulty_file_system MODULE command/faulty_file_system.cpp)
set_target_properties(faulty_file_system PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY .)

find_package(doctest REQUIRED)

add_library(test_support OBJECT support/support.cpp support/random_cases.cpp)
set_target_properties(test_support PROPERTIES UNITY_BUILD OFF)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC kernjit_offline doctest::doctest)

file(GLOB sources CONFIGURE_DEPENDS conformance/*.cpp)
add_executable(conformance-tests ${sources})
target_link_libraries(conformance-tests PRIVATE test_support)

# Under the real library's name, in a directory of its own, with hipRTC's companion as a link to it.
add_library(hip_double SHARED runtime/hip_double.cpp)
target_include_directories(hip_double PRIVATE ../src)
set_target_properties(hip_double PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 6 LIBRARY_OUTPUT_DIRECTORY hip-double)
add_custom_command(TARGET hip_double POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:hip_double> $<TARGET_FILE_DIR:hip_double>/libamd_comgr.so.2)

file(GLOB sources CONFIGURE_DEPENDS runtime/*_test.cpp)
if(KERNJIT_SANITIZE)
  list(FILTER sources EXCLUDE REGEX steady_state)
endif()
add_executable(runtime-tests ${sources})
target_compile_definitions(runtime-tests PRIVATE HIP_DOUBLE_PATH="$<TARGET_FILE:hip_double>")
target_link_libraries(runtime-tests PRIVATE test_support kernjit_capi hip_double)

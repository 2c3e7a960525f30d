find_package(CLI11 2.1 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(kernjit_command ${sources})
target_link_libraries(kernjit_command PRIVATE kernjit_offline CLI11::CLI11)
set_target_properties(kernjit_command PROPERTIES OUTPUT_NAME kernjit)
# It only reads flags and prints, and optimizing CLI11 further would be the build's longest step.
target_compile_options(kernjit_command PRIVATE $<$<CONFIG:Release>:-O1>)

add_executable(kernjit-latency bench/latency.cpp)
target_link_libraries(kernjit-latency PRIVATE kernjit kernjit_offline)

if(KERNJIT_TESTS)
  add_executable(kernjit-generate-cpp dev/generate_cpp.cpp)
  target_link_libraries(kernjit-generate-cpp PRIVATE kernjit_capi)
endif()

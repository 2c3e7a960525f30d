include(${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)

# As paths and not as packages, whose targets an engine may have made from its own copies.
find_path(KERNJIT_FMT_INCLUDE_DIR fmt/format.h REQUIRED)
find_path(KERNJIT_JSON_INCLUDE_DIR nlohmann/json_fwd.hpp REQUIRED)
find_path(KERNJIT_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(KERNJIT_BOOST_INCLUDE_DIR boost/context/fiber.hpp REQUIRED)
find_library(KERNJIT_BOOST_CONTEXT libboost_context.a REQUIRED)
find_package(Threads REQUIRED)
find_path(NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)

function(sources_in variable)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# What an engine's library has below the C ABI. The command and the tests link it directly.
sources_in(sources core dispatch specialize backend cache heuristics workload runtime ops models)
add_library(kernjit_internal STATIC ${sources})
set_source_files_properties(core/text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # it alone holds fmt
kernjit_embed(kernjit_internal embedded_templates ${PROJECT_SOURCE_DIR}/templates *.h)
kernjit_embed(kernjit_internal embedded_tables ${PROJECT_SOURCE_DIR}/cache/tuning *.json)
target_include_directories(kernjit_internal PUBLIC . ../include ../templates)
target_include_directories(kernjit_internal SYSTEM PUBLIC ${KERNJIT_FMT_INCLUDE_DIR} ${KERNJIT_JSON_INCLUDE_DIR}
  PRIVATE ${KERNJIT_XXHASH_INCLUDE_DIR} ${KERNJIT_BOOST_INCLUDE_DIR})
target_compile_definitions(kernjit_internal PUBLIC KERNJIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(kernjit_internal PUBLIC Threads::Threads PRIVATE ${KERNJIT_BOOST_CONTEXT} ${CMAKE_DL_LIBS})
if(NVTX_INCLUDE_DIR)
  target_include_directories(kernjit_internal SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})
  target_compile_definitions(kernjit_internal PRIVATE KERNJIT_HAVE_NVTX)
endif()

# GCC clears a struct of a hundred bytes with `rep stos`, whose start-up would be a fifth of a call.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(kernjit_internal PUBLIC -mstringop-strategy=libcall)
endif()

# Host kernels run inside the process, so they are built with its address checks.
set(host_kernel_flags "")
if(KERNJIT_SANITIZE MATCHES "address")
  set(host_kernel_flags "-g1 -fsanitize=address,undefined -fno-sanitize-recover=all")
  target_compile_definitions(kernjit_internal PRIVATE KERNJIT_ADDRESS_SANITIZER)
endif()
target_compile_definitions(kernjit_internal PRIVATE KERNJIT_HOST_KERNEL_FLAGS="${host_kernel_flags}")

# What only the command and the tests need.
sources_in(sources harness offline)
add_library(kernjit_offline STATIC ${sources})
kernjit_embed(kernjit_offline embedded_workloads ${PROJECT_SOURCE_DIR}/cache/workloads *.json)
target_link_libraries(kernjit_offline PUBLIC kernjit_internal)

sources_in(sources capi)
add_library(kernjit_capi OBJECT ${sources})
target_link_libraries(kernjit_capi PUBLIC kernjit_internal)

include(${PROJECT_SOURCE_DIR}/cmake/Libraries.cmake)

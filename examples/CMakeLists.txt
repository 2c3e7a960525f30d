function(add_example name source output)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kernjit::kernjit)
  add_test(NAME ${name} COMMAND ${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES
    PASS_REGULAR_EXPRESSION ${output} ENVIRONMENT KERNJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endfunction()

add_example(example-embed embed.c "residual 4.000, hidden 0.500")
add_example(example-per-head-norm per_head_norm.cpp "query 1.000, key 5.000")
add_example(example-gated-residual gated_residual.cpp "first image 5.0, second image -7.0")

function(add_decode_loop name target)
  set(workload ${CMAKE_CURRENT_SOURCE_DIR}/decode_loop/workload.json)
  add_example(${name} decode_loop/decode_loop.cpp
    "tokens 41 31 21, mean positions 20.0 15.0 10.0, with 0 compiles and 0 generic"
    ${workload} ${name}-kernels)
  add_test(NAME ${name}-warm COMMAND kernjit_command warm ${workload} --target ${target} --output ${name}-kernels)
  set_tests_properties(${name}-warm PROPERTIES FIXTURES_SETUP ${name})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED ${name})
endfunction()

if(KERNJIT_TOOLS)
  add_decode_loop(example-decode-loop host)
  find_package(CUDAToolkit QUIET)
  if(TARGET CUDA::cudart_static)
    add_decode_loop(example-decode-loop-cuda sm_80,sm_86,sm_89,sm_90)
    target_compile_definitions(example-decode-loop-cuda PRIVATE WITH_CUDA)
    target_link_libraries(example-decode-loop-cuda PRIVATE CUDA::cudart_static)
    set_tests_properties(example-decode-loop-cuda PROPERTIES SKIP_REGULAR_EXPRESSION "InsufficientDriver|NoDevice")
  endif()
endif()

function(add_example name source output)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kernjit::kernjit)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES
    PASS_REGULAR_EXPRESSION ${output} ENVIRONMENT KERNJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endfunction()

add_example(example-embed embed.c "residual 4.000, hidden 0.500")
add_example(example-per-head-norm per_head_norm.cpp "query 1.000, key 5.000")

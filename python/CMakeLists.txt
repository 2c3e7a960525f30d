find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN kernjit ${sources})
target_compile_options(nanobind-static PRIVATE -w)
target_include_directories(_native SYSTEM PRIVATE ${PROJECT_SOURCE_DIR}/third_party)
target_link_libraries(_native PRIVATE kernjit_capi kernjit_internal)
# Its copy of the C ABI stays private, so it cannot mix with a libkernjit in the same process.
target_link_options(_native PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
install(TARGETS _native LIBRARY DESTINATION kernjit COMPONENT wheel EXCLUDE_FROM_ALL)
if(KERNJIT_TOOLS)
  install(TARGETS kernjit_command RUNTIME DESTINATION kernjit/bin COMPONENT wheel EXCLUDE_FROM_ALL)
endif()

# With these, <build>/python is a directory to import the package from.
set(package ${PROJECT_BINARY_DIR}/python/kernjit)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kernjit kernjit/*.py kernjit/*.pyi kernjit/py.typed)
foreach(name IN LISTS names)
  configure_file(kernjit/${name} ${package}/${name} COPYONLY)
endforeach()

# torch.compile finds its back ends by entry point. The name keeps pip from taking this for an installed kernjit.
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml backend REGEX "^kernjit = .*:backend.$")
string(REPLACE "\"" "" backend "${backend}")
set(metadata ${PROJECT_BINARY_DIR}/python/kernjit_build-0.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: kernjit-build\nVersion: 0\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\n${backend}\n")

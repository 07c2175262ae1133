# The extension module. It is built into python/treadle in the build folder, beside links to the rest of the
# package, so that the tests can import it from there.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
# nanobind's own sources are not held to the project's warnings.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(treadle_python NB_SUPPRESS_WARNINGS ${sources})
# The lint covers every compilation that is listed, and nanobind's are not ours to mend.
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(treadle_python PRIVATE ${treadle_cxx_flags})
target_include_directories(treadle_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(treadle_python PRIVATE treadle_library)
set(package ${CMAKE_CURRENT_BINARY_DIR}/treadle)
set_target_properties(treadle_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                                                INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})

file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/treadle ${package}/bin/treadle SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/treadle treadle/*.py)
foreach(entry IN LISTS entries ITEMS models)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/treadle/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS treadle_python DESTINATION .)
endif()

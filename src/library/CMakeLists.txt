# libtreadle.so: the C++ API as it is, and the C API over it.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(treadle_library SHARED ${sources})
add_library(treadle::treadle ALIAS treadle_library)
target_link_libraries(treadle_library PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,treadle_api>")
target_include_directories(treadle_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(treadle_library INTERFACE cxx_std_20)

set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
configure_file(exports.map.in ${exports} @ONLY)
target_link_options(treadle_library PRIVATE LINKER:--version-script=${exports} LINKER:--as-needed)
set_target_properties(treadle_library PROPERTIES OUTPUT_NAME treadle EXPORT_NAME treadle LINK_DEPENDS ${exports})
if(NOT SKBUILD) # A wheel cannot hold links.
  set_target_properties(treadle_library PROPERTIES SOVERSION 1)
endif()
if(TARGET treadle_cuda)
  add_dependencies(treadle_library treadle_cuda)
endif()

# The tuned back ends need compiler flags of their own, so each adds itself.
file(GLOB sources CONFIGURE_DEPENDS *.cpp reference/*.cpp)
add_library(treadle_backend STATIC ${sources})
target_link_libraries(treadle_backend PUBLIC treadle_checkpoint ${CMAKE_DL_LIBS})
file(RELATIVE_PATH modules ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/treadle)
set_source_files_properties(devices.cpp PROPERTIES COMPILE_DEFINITIONS TREADLE_MODULES_FROM_PROGRAM="${modules}")

add_subdirectory(cpu)
if(TREADLE_CUDA)
  add_subdirectory(cuda)
endif()

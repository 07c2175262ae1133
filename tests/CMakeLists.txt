find_package(GTest REQUIRED)

# Optimising test bodies triples their build time and gains nothing.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

add_library(test_support STATIC support/support.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC treadle_core GTest::gtest)

add_library(test_devices STATIC support/devices.cpp)
target_compile_options(test_devices PRIVATE -O2) # it makes millions of random numbers
target_link_libraries(test_devices PUBLIC test_support treadle_backend)

add_library(test_goldens STATIC support/goldens.cpp)
target_link_libraries(test_goldens PUBLIC test_devices treadle_engine)

# Makes the program test_<name> from every source file under tests/<name>.
function(treadle_tests name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${name}/*.cpp)
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE treadle_${name} ${ARGN} test_support GTest::gtest_main)
  add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

treadle_tests(core)
treadle_tests(checkpoint)
treadle_tests(text)
treadle_tests(media)
treadle_tests(backend test_devices)
treadle_tests(models test_goldens)
treadle_tests(engine test_goldens)
treadle_tests(api test_goldens)
treadle_tests(library)
treadle_tests(server)
add_subdirectory(fuzz)

add_library(disk_faults MODULE drivers/disk_faults.cpp)
target_link_libraries(disk_faults PRIVATE ${CMAKE_DL_LIBS})

add_executable(tokenizer_driver drivers/tokenizer_driver.cpp)
target_link_libraries(tokenizer_driver PRIVATE treadle_text)

add_executable(template_driver drivers/template_driver.cpp)
target_link_libraries(template_driver PRIVATE treadle_text)

add_executable(media_driver drivers/media_driver.cpp)
target_link_libraries(media_driver PRIVATE treadle_media)

add_executable(logits_driver drivers/logits_driver.cpp)
target_link_libraries(logits_driver PRIVATE treadle_api)

add_executable(conversation_driver drivers/conversation_driver.cpp)
target_include_directories(conversation_driver PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(conversation_driver PRIVATE treadle_api)

add_executable(speech_driver drivers/speech_driver.cpp)
target_link_libraries(speech_driver PRIVATE treadle_api)

add_executable(grammar_driver drivers/grammar_driver.cpp)
target_compile_options(grammar_driver PRIVATE -O1) # it takes millions of steps
target_link_libraries(grammar_driver PRIVATE treadle_text)

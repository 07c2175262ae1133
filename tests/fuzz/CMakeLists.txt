add_library(fuzz_harness STATIC harness/mutator.cpp harness/target.cpp)
target_link_libraries(fuzz_harness PUBLIC test_support)

# Every build compiles it, so that it cannot rot; only those of scripts/fuzz.sh can link it.
add_library(fuzz_entry OBJECT harness/libfuzzer.cpp)
target_link_libraries(fuzz_entry PUBLIC fuzz_harness)

add_executable(test_fuzz replay_test.cpp)
target_link_libraries(test_fuzz PRIVATE GTest::gtest_main)
add_test(NAME fuzz COMMAND test_fuzz --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

# Adds targets/<name>.cpp to test_fuzz and, where there is libFuzzer, makes the program fuzz_<name>.
function(treadle_fuzz folder)
  foreach(name ${ARGN})
    add_library(target_${name} OBJECT targets/${name}.cpp)
    target_link_libraries(target_${name} PUBLIC fuzz_harness treadle_${folder})
    target_link_libraries(test_fuzz PRIVATE target_${name})
    if(TREADLE_SANITIZE MATCHES fuzzer)
      add_executable(fuzz_${name})
      target_link_libraries(fuzz_${name} PRIVATE target_${name} fuzz_entry -fsanitize=fuzzer)
    endif()
  endforeach()
endfunction()

treadle_fuzz(core json)
treadle_fuzz(checkpoint safetensors torch_archive)
treadle_fuzz(text regex reply schema template tokenizer)
treadle_fuzz(media media)
treadle_fuzz(api cache_file config)
treadle_fuzz(server request)

if(TREADLE_SANITIZE MATCHES fuzzer)
  # The kernels parse nothing, and with instrumentation they would take nearly all of the time.
  target_compile_options(treadle_backend PRIVATE -fno-sanitize=all -O2)
  target_compile_options(treadle_cpu PRIVATE -fno-sanitize=all -O2)
endif()

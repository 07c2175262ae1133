#pragma once

#include <span>
#include <string>

namespace treadle {

using Arguments = std::span<const std::string>;

/// Each takes the arguments after the command's name, and returns the exit status.
int run_bench(Arguments arguments);
int run_cache_prompt(Arguments arguments);
int run_chat(Arguments arguments);
int run_completions(Arguments arguments);
int run_convert(Arguments arguments);
int run_fuse(Arguments arguments);
int run_perplexity(Arguments arguments);
int run_generate(Arguments arguments);
int run_info(Arguments arguments);
int run_models(Arguments arguments);
int run_serve(Arguments arguments);
int run_image_bench(Arguments arguments);
int run_speak(Arguments arguments);
int run_url_bench(Arguments arguments);

}  // namespace treadle

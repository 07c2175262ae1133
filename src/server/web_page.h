#pragma once

#include <span>
#include <string_view>

namespace treadle {

class Exchange;

struct WebFile {
  std::string_view path;
  std::string_view hash;
  std::string_view content;
};

/// The folder web/, which cmake/embed_web.cmake builds into the program.
std::span<const WebFile> web_files();

/// Answers a request for the page or one of its files. False if it asks for something else.
bool serve_web_page(Exchange& exchange);

}  // namespace treadle

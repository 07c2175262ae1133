#include "server/web_page.h"

#include <algorithm>

#include "server/http.h"

namespace treadle {
namespace {

// Only the page's own files run, nothing leaves for another host, and no string can become markup.
constexpr std::string_view kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob:; "
    "media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

std::string content_type(std::string_view path) {
  if (path.ends_with(".html")) return "text/html; charset=utf-8";
  if (path.ends_with(".css")) return "text/css; charset=utf-8";
  if (path.ends_with(".js")) return "text/javascript; charset=utf-8";
  return "image/svg+xml";
}

/// An API's client that was given the wrong URL is better served by an error than by a page.
bool wants_json(const HttpRequest& request) {
  const std::string accept = ascii_lower(request.header("accept"));
  return accept.find("application/json") < accept.find("text/html");
}

}  // namespace

bool serve_web_page(Exchange& exchange) {
  const HttpRequest& request = exchange.request();
  if (request.method != "GET" && request.method != "HEAD") return false;
  std::string_view path = request.path;
  if (path == "/") {
    exchange.add_header("Vary", "Accept");
    if (wants_json(request)) return false;
    path = "/index.html";
  }
  const std::span<const WebFile> files = web_files();
  const auto file = std::ranges::find(files, path, &WebFile::path);
  if (file == files.end()) return false;

  exchange.add_header("Content-Security-Policy", std::string(kPolicy));
  exchange.add_header("X-Content-Type-Options", "nosniff");
  exchange.add_header("Referrer-Policy", "no-referrer");
  exchange.add_header("Cache-Control", "no-cache");  // Browsers ask each time, and so see an upgrade at once.
  exchange.add_header("ETag", '"' + std::string(file->hash) + '"');
  if (request.header("if-none-match").find(file->hash) != std::string_view::npos) {
    exchange.respond({304});
  } else {
    exchange.respond({200, content_type(path), std::string(file->content)});
  }
  return true;
}

}  // namespace treadle

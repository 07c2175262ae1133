#pragma once

#include <span>

#include "cli/flags.h"
#include "treadle/media_limits.h"
#include "treadle/request.h"

namespace treadle {

/// Reads a file for a prompt.
Media read_attachment(Media::Kind kind, const std::string& path);

/// Adds --image and --audio, whose files join `attachments` in the order of the command line.
void add_attachment_flags(Flags& flags, std::vector<Media>& attachments);

/// Throws for what the files' headers show to be wrong, so that nobody waits for a model first.
void check_attachments(std::span<const Media> attachments, const MediaLimits& limits);

/// A path as it is typed or dropped into a terminal: perhaps in quotes, with escaped spaces, or under "~".
std::string typed_path(std::string_view text);

}  // namespace treadle

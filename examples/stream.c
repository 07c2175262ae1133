// Continues a text through the C API, printing it as it comes: example_stream MODEL TEXT

#include <stdio.h>
#include <stdlib.h>
#include <treadle/c_api.h>

static void check(const treadle_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "error: %s\n", error->message);
  exit(1);
}

int main(int count, char** arguments) {
  if (count != 3) {
    fprintf(stderr, "usage: %s MODEL TEXT\n", arguments[0]);
    return 1;
  }
  treadle_model* model = NULL;
  check(treadle_load(arguments[1], NULL, &model));

  const treadle_request request = {
      .struct_size = sizeof request, .text = arguments[2], .max_tokens = 40, .temperature = {true, 0}};
  treadle_stream* stream = NULL;
  check(treadle_stream_start(model, &request, 1, &stream));
  while (!treadle_stream_finished(stream)) {
    const treadle_event* event = NULL;
    check(treadle_stream_next(stream, -1, &event));
    check(event->error);
    fwrite(event->text.data, 1, event->text.size, stdout);
    fflush(stdout);
    if (event->kind == TREADLE_EVENT_END)
      printf("\n%d tokens, %.1f a second\n", event->usage->generated_tokens, event->usage->generation_rate);
    treadle_free(event);
  }
  treadle_stream_free(stream);
  treadle_model_free(model);
  return 0;
}

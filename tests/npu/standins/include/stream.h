// What a stand-in stream handle points at. card.py has the same layout.
#pragma once
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace standin {

struct Stream {
  int64_t launches;
  int64_t refusal;  // Unless 0, the error that each launch fails with.
  int64_t ranges;
  uintptr_t memory[256][2];
  char fault[256];
};

inline Stream* stream;
inline int last_error = 1;  // As if an earlier call of someone else's had failed.

inline void fault(const char* what) {
  if (!stream->fault[0]) std::snprintf(stream->fault, sizeof stream->fault, "%s", what);
}

inline void failed_assertion(const char* what) {
  // The host model objects to x / 0, which a card computes like any other quotient.
  if (!std::strstr(what, "Divider")) fault(what);
}

inline bool on_card(const void* begin, const void* end) {
  for (int i = 0; i < stream->ranges; ++i)
    if (stream->memory[i][0] <= uintptr_t(begin) && uintptr_t(end) <= stream->memory[i][1]) return true;
  fault("a copy reaches outside every tensor");
  return false;
}

}  // namespace standin

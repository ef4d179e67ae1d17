// An AI Core on the host: pto-isa's own CPU model, with what that lacks, and made as unforgiving
// as a card where it is kinder.
#include <bit>
#include <chrono>
#include <vector>

#include "stream.h"

struct cache_line_t {
  static constexpr int SINGLE_CACHE_LINE = 0, ENTIRE_DATA_CACHE = 1;
};
using mem_dsb_t = int;
inline void dcci(const volatile void*, int) {}
inline void dsb(mem_dsb_t) {}
inline uint64_t get_ctrl() { return 0; }
inline void set_ctrl(uint64_t) {}
inline uint64_t sbitset0(uint64_t word, int) { return word; }
inline uint64_t sbitset1(uint64_t word, int) { return word; }
enum { EVENT_ID1 = 1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

#include <pto/pto-inst.hpp>

namespace standin {
using namespace pto;

inline int cores, counter_mhz, flags[8][8][8];
inline bool is_cube, is_a5;

inline void signal(int from, int to, int event, int change) {
  for (int pipe : {from, to}) {
    bool cube_only = pipe == PIPE_M || pipe == PIPE_MTE1 || pipe == PIPE_FIX;
    if (is_cube ? pipe == PIPE_V : cube_only) fault("a flag names a pipe that this core lacks");
  }
  int state = flags[from][to][event] += change;
  if (state != 0 && state != 1) fault("a flag is set twice, or awaited but never set");
}

// Cores run last to first on memory full of NaNs, so tasks that depend on each other's order, or on
// what a buffer happens to hold, give wrong values.
template <class Kernel>
void launch(void* handle, int count, bool cube, bool a5, Kernel kernel) {
  stream = static_cast<Stream*>(handle);
  if (stream->refusal) {
    last_error = stream->refusal;
    return;
  }
  ++stream->launches;
  cores = count, is_cube = cube, is_a5 = a5, counter_mhz = a5 ? 1000 : 50;
  auto& model = NPUMemoryModel::Instance();
  model.Initialize(a5 ? NPUArch::A5 : NPUArch::A2A3);
  char* buffers[] = {model.GetUBBase(), model.GetL1Base(), model.GetL0ABase(), model.GetL0BBase(),
                     model.GetL0CBase()};
  for (int core = count; core--;) {
    for (int i = cube; i < (cube ? 5 : 1); ++i) std::memset(buffers[i], 0xFF, model.GetSizes()[i]);
    cpu_sim::set_execution_context(core, 0, 1);
    kernel();
    for (int* flag = &flags[0][0][0]; flag != &flags[7][7][7] + 1; *flag++ = 0)
      if (*flag) fault("a flag is still set at the end");
  }
}

inline int64_t counter() {
  auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::nanoseconds(now).count() / (1000 / counter_mhz);
}

template <class Tile, class Box>
bool may_copy(Tile& tile, Box& box) {
  int64_t rows = box.GetShape(3), columns = box.GetShape(4);
  if (rows < 1 || columns < 1 || rows != tile.GetValidRow() || columns != tile.GetValidCol() ||
      rows > Tile::Rows || columns > Tile::Cols) {
    fault("a copy is empty, or is not its tile's valid part");
    return false;
  }
  // DAV_2201 takes the gap between rows unsigned, so a negative one jumps by 4 GiB.
  if (!is_a5 && !is_cube && rows > 1 && box.GetStride(3) < columns) {
    fault("the rows of a copy overlap");
    return false;
  }
  return on_card(box.data(),
                 box.data() + (rows - 1) * box.GetStride(3) + (columns - 1) * box.GetStride(4) + 1);
}

// The host model zeroes the whole tile first. A card writes whole blocks of 32 bytes and leaves the
// rest; what follows the data in a block is zero only in L1 and in a padded tile.
template <class Tile, class Box>
void load(Tile& tile, Box& box) {
  if (!may_copy(tile, box)) return;
  constexpr bool by_rows = Box::layout == Layout::ND;
  constexpr int block = 32 / sizeof(*box.data());
  int lines = box.GetShape(by_rows ? 3 : 4), length = box.GetShape(by_rows ? 4 : 3);
  int64_t pitch = box.GetStride(by_rows ? 3 : 4);
  int gap = Tile::Loc == TileType::Mat || Tile::PadVal == PadValue::Zero ? 0 : 0xFF;
  for (int line = 0; line < lines; ++line)
    for (int i = 0; i < (length + block - 1) / block * block; ++i) {
      auto* to = tile.data() + (by_rows ? GetTileElementOffset<Tile>(line, i)
                                        : GetTileElementOffset<Tile>(i, line));
      if (i < length) *to = box.data()[line * pitch + i];
      else std::memset(to, gap, sizeof *to);
    }
}

// The host model's comparisons and selection disagree on where a mask's bits are. On a card each
// row of the mask has those of one row of elements, lowest first.
template <class Mask, class Tile, class Other>
void compare(Mask& mask, Tile& a, Other other, CmpMode mode) {
  if (!std::is_floating_point_v<typename Tile::DType> && mode != CmpMode::EQ)
    fault("DAV_2201 tests integers only for equality");
  for (int row = 0; row < a.GetValidRow(); ++row)
    for (int column = 0; column < a.GetValidCol(); ++column) {
      auto x = a.data()[row * Tile::Cols + column], y = other(row * Tile::Cols + column);
      bool holds = mode == CmpMode::EQ ? x == y : mode == CmpMode::NE ? x != y
                 : mode == CmpMode::LT ? x < y  : mode == CmpMode::LE ? x <= y
                 : mode == CmpMode::GT ? x > y  : x >= y;
      auto& bits = mask.data()[row * Mask::Cols + column / 8];
      bits = (column % 8 ? bits : 0) | holds << column % 8;
    }
}

template <class Mask, class Tile>
void compare_tiles(Mask& mask, Tile& a, Tile& b, CmpMode mode) {
  compare(mask, a, [&](int i) { return b.data()[i]; }, mode);
}

template <class Mask, class Tile>
void compare_number(Mask& mask, Tile& a, typename Tile::DType b, CmpMode mode) {
  compare(mask, a, [&](int) { return b; }, mode);
}

template <class Tile, class Mask, class Scratch>
void select(Tile& result, Mask& mask, Tile& a, Tile& b, Scratch&) {
  for (int row = 0; row < result.GetValidRow(); ++row)
    for (int column = 0; column < result.GetValidCol(); ++column) {
      bool set = mask.data()[row * Mask::Cols + column / 8] >> column % 8 & 1;
      result.data()[row * Tile::Cols + column] = (set ? a : b).data()[row * Tile::Cols + column];
    }
}

template <class Tile, class Box, AtomicType atomic = AtomicType::AtomicNone>
void store(Box& box, Tile& tile) {
  if (!may_copy(tile, box)) return;
  if constexpr (sizeof(*tile.data()) == sizeof(*box.data())) {
    pto::TSTORE<Tile, Box, atomic>(box, tile);
  } else {
    // The host model lacks the rounding of a product on its way out.
    for (int row = 0; row < tile.GetValidRow(); ++row)
      for (int column = 0; column < tile.GetValidCol(); ++column) {
        auto& to = box.data()[row * box.GetStride(3) + column];
        typename Box::DType rounded(tile.data()[GetTileElementOffset<Tile>(row, column)]);
        to = atomic == AtomicType::AtomicAdd ? to + rounded : rounded;
      }
  }
}

// The host model's saturation overflows at the top of the range. A card also turns NaN into 0, and
// rounds FP32 to a whole FP32.
template <class To, class From>
void convert(To& result, From& tile, RoundMode mode, SaturationMode saturation) {
  std::vector before(tile.data(), tile.data() + From::Numel);  // The two may share memory.
  pto::TCVT(result, tile, mode, saturation);
  using Number = typename To::DType;
  if constexpr (std::is_same_v<typename From::DType, float>)
    for (int row = 0; row < tile.GetValidRow(); ++row)
      for (int i = row * To::Cols; i < row * To::Cols + tile.GetValidCol(); ++i) {
        float x = before[i];
        if constexpr (std::is_same_v<Number, float>) {
          result.data()[i] = applyRoundingToIntegral(x, mode);
        } else if constexpr (std::is_integral_v<Number>) {
          constexpr Number highest = std::numeric_limits<Number>::max();
          if (x >= float(highest) || x != x) result.data()[i] = x != x ? 0 : highest;
        }
      }
}

// The host model has no overload with a scratch tile.
template <class Tile, class Scratch, class Number, int descending>
void iota(Tile& tile, Number start, Scratch&) {
  pto::TCI<Tile, Number, descending>(tile, start);
}
template <class Tile, class Number, int descending>
void iota(Tile& tile, Number start) {
  pto::TCI<Tile, Number, descending>(tile, start);
}

}  // namespace standin

#undef set_flag
#undef wait_flag
#define set_flag(from, to, event) standin::signal(from, to, event, 1)
#define wait_flag(from, to, event) standin::signal(from, to, event, -1)
#define get_block_num() standin::cores
#define get_sys_cnt standin::counter
#define TLOAD standin::load
#define TSTORE standin::store
#define TCMP standin::compare_tiles
#define TCMPS standin::compare_number
#define TSEL standin::select
#define TCVT standin::convert
#define TCI standin::iota

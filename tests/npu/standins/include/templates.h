// Instantiates pto-isa's templates for the real chips, so that their static assertions judge our
// kernels. Nothing is run: the chip's built-in functions are only declared, most by the headers' own
// cost model.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <type_traits>

// The rest of <stdfloat> would clash with the headers' names.
#define _GLIBCXX_STDFLOAT
namespace std {
using bfloat16_t = decltype(0.0bf16);
}

#define PTO_COMM_NOT_SUPPORTED
#define __COSTMODEL
#include <pto/common/type.hpp>
#include <pto/common/kernel_meta.hpp>
#if __NPU_ARCH__ == 2201
#include <pto/costmodel/runtime_stub.hpp>
#else
#include <pto/costmodel/common/qualifiers.hpp>
#endif

enum { EVENT_ID1 = 1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
enum cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum mem_dsb_t { DSB_DDR };
int get_block_idx(), get_block_num(), get_subblockdim(), get_sys_cnt();
void dcci(...), copy_gm_to_ubuf(...), copy_ubuf_to_gm(...);

#include <pto/common/memory.hpp>
#include <pto/common/arch_macro.hpp>
#include <pto/common/pto_tile.hpp>
#undef __COSTMODEL

// The headers leave out these two unless bisheng compiles them.
template <>
struct pto::PadValueMap<bfloat16_t, pto::PadValue::Zero> : pto::PadValueMap<half, pto::PadValue::Zero> {};
template <>
union pto::FloatIntUnion<float> {
  uint32_t i;
  float f;
};

#include <pto/common/pto_instr.hpp>
#define PTO_INST_HPP

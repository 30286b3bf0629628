"""Loads and stores of rows of any width and format. An fp8 cache is passed as its bytes."""

import triton
import triton.language as tl

# Two pairs share a register. Its bytes are put in the order 0, 2, 1, 3, and converted two at a time.
_SPLIT_PAIRS = tl.constexpr("""{
    .reg .b32 sorted;
    .reg .b16 firsts, seconds;
    prmt.b32 sorted, $2, 0, 0x3120;
    mov.b32 {firsts, seconds}, sorted;
    cvt.rn.f16x2.e4m3x2 $0, firsts;
    cvt.rn.f16x2.e4m3x2 $1, seconds;
}""")


@triton.constexpr_function
def padded(width):
    """A tile's side is a power of two, and a matrix product's at least 16."""
    return max(16, 1 << (width - 1).bit_length())


@triton.jit
def load_rows(starts, live, WIDTH: tl.constexpr, STRIDE: tl.constexpr = 1):
    """[rows, padded(WIDTH)] from a pointer for each row; zero in padding and rows not live."""
    columns = tl.arange(0, padded(WIDTH))[None, :]
    return tl.load(starts[:, None] + columns * STRIDE, live[:, None] & (columns < WIDTH), 0)


@triton.jit
def store_rows(starts, live, rows, WIDTH: tl.constexpr, STRIDE: tl.constexpr = 1):
    """Stores float32 rows in the pointers' format."""
    columns = tl.arange(0, padded(WIDTH))[None, :]
    if starts.dtype.element_ty == tl.uint8:
        rows = to_fp8(rows)
    tl.store(starts[:, None] + columns * STRIDE, rows, live[:, None] & (columns < WIDTH))


@triton.jit
def to_fp8(x):
    """The nearest e4m3 byte, ties to even, saturating. Cards below 8.9 have no such instruction."""
    size = tl.minimum(tl.abs(x), 448.0)
    bits = size.to(tl.int32, bitcast=True)
    normal = ((bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20) - ((127 - 7) << 3)
    # Beside 2**14 a float32 counts in steps of 2**-9, as e4m3 does below 2**-6.
    subnormal = (size + 16384.0).to(tl.int32, bitcast=True) & 0xF
    sign = (x.to(tl.int32, bitcast=True) >> 24) & 0x80
    return (tl.where(size < 0.015625, subnormal, normal) | sign).to(tl.uint8)


@triton.jit
def from_fp8(stored, CONVERTS_FP8: tl.constexpr):
    """e4m3 bytes as float16, exactly."""
    if CONVERTS_FP8:
        x = stored.to(tl.float8e4nv, bitcast=True).to(tl.float16)
    else:
        # The same fields in a float16 are 2**8 too small, subnormals included.
        bits = stored.to(tl.uint16)
        x = (((bits & 0x80) << 8) | ((bits & 0x7F) << 7)).to(tl.float16, bitcast=True) * 256.0
    return x


@triton.jit
def from_fp8_pairs(pairs, CONVERTS_FP8: tl.constexpr):
    """The first and the second byte of each uint16."""
    if CONVERTS_FP8:
        halves = tl.inline_asm_elementwise(_SPLIT_PAIRS, "=r,=r,r", [pairs], (tl.float16, tl.float16), True, pack=2)
    else:
        halves = from_fp8(pairs, False), from_fp8(pairs >> 8, False)
    return halves


@triton.jit
def tile_rows(tile, ROWS: tl.constexpr):
    """As int64, because a row times its stride can pass 2**31."""
    return tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)


@triton.jit
def find_expert(tile, counts, EXPERTS: tl.constexpr, ROWS: tl.constexpr):
    """Whose tile of an `experts.Assignment` this is, and its first place among that expert's pairs.

    A tile past the last one has an expert of `EXPERTS` or more.
    """
    experts = tl.arange(0, padded(EXPERTS))
    tiles = tl.cdiv(tl.load(counts + experts, experts < EXPERTS, 0), ROWS)
    is_earlier = tl.cumsum(tiles) <= tile
    return tl.sum(is_earlier.to(tl.int32)), (tile - tl.sum(tl.where(is_earlier, tiles, 0))) * ROWS


@triton.jit
def expert_rows(expert, first_place, counts, members, tokens, ROWS: tl.constexpr):
    """The pairs in that tile, and which of them exist."""
    places = first_place + tl.arange(0, ROWS)
    live = places < tl.load(counts + expert)
    return tl.load(members + expert * tokens + places, live, 0).to(tl.int64), live

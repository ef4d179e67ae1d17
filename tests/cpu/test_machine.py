"""From LLVM text to callable code."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from pypto.backends.cpu import machine as machines

ADD = "define i64 @add(i64 %x) {{ %y = add i64 %x, {} ret i64 %y }}"
UNARY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def add(amount, x):
    code = machines.compile_text(ADD.format(amount), machines.host())
    return UNARY(code.address("add"))(x)


def test_modules_with_the_same_names_compile_side_by_side():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add, range(12), [100] * 12)) == list(range(100, 112))


def test_code_calls_added_symbols():
    triple = UNARY(lambda x: 3 * x)
    machines.add_symbol("test.triple", ctypes.cast(triple, ctypes.c_void_p).value)
    text = """declare i64 @test.triple(i64)
        define i64 @f(i64 %x) { %y = call i64 @test.triple(i64 %x) ret i64 %y }"""
    code = machines.compile_text(text, machines.host())
    assert UNARY(code.address("@f"))(5) == 15
    assert "test.triple" in code.assembly()
    assert "test.triple" in code.optimized()


def test_bad_text_raises_and_the_next_module_works():
    with pytest.raises(RuntimeError):
        machines.compile_text("define nonsense", machines.host())
    assert add(1, 2) == 3


def test_code_for_another_processor_is_listed_but_not_loaded():
    other = next(m for m in machines.MACHINES.values() if not machines.runnable(m))
    assert "add" in machines.assembly(ADD.format(1), other)
    with pytest.raises(ValueError, match=other.name):
        machines.compile_text(ADD.format(1), other)


def test_use_chooses_the_machine_for_a_while():
    with machines.use(machines.MACHINES["baseline"]):
        assert machines.current().lanes == 4
    assert machines.current() is machines.host()


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's memory map")
def test_code_is_unmapped_with_its_owner():
    def is_executable(address):
        with open("/proc/self/maps") as maps:
            spans = [line.split()[0].split("-") for line in maps if "x" in line.split()[1]]
        return any(int(start, 16) <= address < int(end, 16) for start, end in spans)

    code = machines.compile_text(ADD.format(1), machines.host())
    address = code.address("add")
    assert is_executable(address)
    del code
    assert not is_executable(address)


def test_code_outlives_the_turn_of_its_linker():
    code = machines.compile_text(ADD.format(7), machines.host())
    for amount in range(machines.LIBRARIES_PER_LINKER + 1):
        assert add(amount, 0) == amount
    assert UNARY(code.address("add"))(1) == 8

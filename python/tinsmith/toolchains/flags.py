"""What each compiler must be told about each target."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Flags:
    gcc: str
    zig_target: str
    zig_cpu: str


_SOFT, _HARD = "thumb-freestanding-eabi", "thumb-freestanding-eabihf"
_AVX512 = "-mavx2 -mfma -mf16c -mbmi2 -mavx512f -mavx512bw -mavx512dq -mavx512vl"
_FPU = "-mthumb -mfloat-abi=hard"

# A bare CPU name makes zig drop the FPU and the DSP instructions without a word.
FLAGS = {
    "portable": Flags("", "", "baseline"),
    "cortex-m0plus": Flags("-mcpu=cortex-m0plus -mthumb", _SOFT, "cortex_m0plus"),
    "cortex-m3": Flags("-mcpu=cortex-m3 -mthumb", _SOFT, "cortex_m3"),
    "cortex-m4": Flags(f"-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 {_FPU}", _HARD, "cortex_m4+vfp4d16sp"),
    "cortex-m7": Flags(f"-mcpu=cortex-m7 -mfpu=fpv5-d16 {_FPU}", _HARD, "cortex_m7+fp_armv8d16"),
    "cortex-m33": Flags(
        f"-mcpu=cortex-m33 -mfpu=fpv5-sp-d16 {_FPU}", _HARD, "cortex_m33+dsp+fp_armv8d16sp"
    ),
    "cortex-m55": Flags(f"-mcpu=cortex-m55 {_FPU}", _HARD, "cortex_m55+mve_fp"),
    "arm1176": Flags("-mcpu=arm1176jzf-s -marm -mfpu=vfp", "arm-linux-musleabihf", "arm1176jzf_s"),
    "cortex-a7": Flags("-mcpu=cortex-a7 -mfpu=neon-vfpv4", "arm-linux-musleabihf", "cortex_a7"),
    "cortex-a53": Flags("-mcpu=cortex-a53", "aarch64-linux-musl", "cortex_a53"),
    "cortex-a72": Flags("-mcpu=cortex-a72", "aarch64-linux-musl", "cortex_a72"),
    "cortex-a76": Flags("-mcpu=cortex-a76", "aarch64-linux-musl", "cortex_a76"),
    "x86-64-v3": Flags("-mavx2 -mfma -mf16c -mbmi2", "x86_64-linux-musl", "x86_64_v3"),
    "x86-64-v4": Flags(_AVX512, "x86_64-linux-musl", "x86_64_v4"),
    "x86-64-vnni": Flags(f"{_AVX512} -mavx512vnni", "x86_64-linux-musl", "x86_64_v4+avx512vnni"),
}

/* For emulators, which load each part where it runs. The address is DDR on the MPS3. */
SECTIONS
{
    .vectors 0 : { KEEP(*(.vectors)) }
    .text 0x60000000 : { *(.text .text.*) *(.rodata .rodata.*) }
    .data : ALIGN(8) { *(.data .data.*) }
    .bss : ALIGN(8) { *(.bss .bss.* COMMON) }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame* .note*) }
}

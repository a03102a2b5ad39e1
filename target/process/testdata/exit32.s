# An i386 program that exits with status 32.
	.globl _start
_start:	mov $1, %eax
	mov $32, %ebx
	int $0x80

#include "textflag.h"

// func prefetch(b []byte)
TEXT ·prefetch(SB), NOSPLIT, $0-24
	MOVQ b_base+0(FP), AX
	MOVQ b_len+8(FP), CX
	JMP  test

next:
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which the assembler lacks
	ADDQ $64, AX
	SUBQ $64, CX

test:
	TESTQ CX, CX
	JGT   next
	RET

// func StoreRelease(word *atomic.Uint64, n uint64)
TEXT ·StoreRelease(SB), NOSPLIT, $0-16
	MOVQ word+0(FP), AX
	MOVQ n+8(FP), CX
	MOVQ CX, (AX)
	RET

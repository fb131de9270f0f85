/* Functions whose first bytes are hard to move, and others that must be left alone. Each gives 7 for 0 and for 3. */
#include "burn.h"

#define BARE(name, code) int name(long); __asm__(".text; .p2align 4; .type " #name ", %function; " #name ":" code "; .size " #name ", . - " #name "; .p2align 4");
#define FUNCTION(name, code) BARE(name, ".cfi_startproc;" code "; .cfi_endproc")

__attribute__((used)) static int seven = 7;
__attribute__((used)) static int gives_seven(long) { return 7; }
__attribute__((used)) static int (*pointer)(long) = gives_seven;
static int (*picks(void))(long) { return gives_seven; }
int f_ifunc(long) __attribute__((ifunc("picks")));

#ifdef __x86_64__
#define ROOM "push %rax; .cfi_adjust_cfa_offset 8;"
#define SEVEN "push $7; .cfi_adjust_cfa_offset 8; pop %rax; .cfi_adjust_cfa_offset -8; ret"
#define BACK "; pop %rcx; .cfi_adjust_cfa_offset -8; ret"
FUNCTION(f_relative, "mov seven(%rip), %eax; ret")
FUNCTION(f_relative_immediate, "cmpl $7, seven(%rip); je gives_seven; ud2")
FUNCTION(f_branch, "test %edi, %edi; jne 1f; nop; jmp gives_seven; 1: mov $7, %eax; ret")
FUNCTION(f_jump, "jmp gives_seven")
FUNCTION(f_call, ROOM "call gives_seven" BACK)
FUNCTION(f_call_pointer, ROOM "call *pointer(%rip)" BACK)
FUNCTION(f_padded, SEVEN)
int f_crowded(long);
__asm__(".type f_crowded, %function; f_crowded: .cfi_startproc; " SEVEN "; .cfi_endproc; .size f_crowded, 4; ret");
FUNCTION(f_loop, "dec %edi; jg f_loop; mov $7, %eax; ret")
FUNCTION(f_inner_loop, "inc %edi; 1: dec %edi; jg 1b; mov $7, %eax; ret")
FUNCTION(f_entered, "xor %eax, %eax; .Lside_door: mov $7, %eax; ret")
FUNCTION(enters, "jmp .Lside_door")
FUNCTION(f_switch, "inc %edi; .Lagain: lea .Ltable(%rip), %rdx; xor %eax, %eax; dec %edi; sete %al; movslq (%rdx,%rax,4), %rax;"
         "add %rdx, %rax; jmp *%rax; .Ldone: mov $7, %eax; ret;"
         ".pushsection .rodata; .p2align 2; .Ltable: .long .Lagain - .Ltable, .Ldone - .Ltable; .popsection")
FUNCTION(f_early_jump, "jmp 1f; 2: mov $7, %eax; ret; 1: jmp 2b")
FUNCTION(f_outermost, "endbr64; .cfi_undefined %rip; mov $7, %eax; ret")
BARE(f_no_frame, "mov $7, %eax; ret")
#define ALL f_outermost, f_relative_immediate, f_call, f_call_pointer, f_padded, f_crowded, f_inner_loop, f_entered, enters, f_switch, f_early_jump
#else
FUNCTION(f_relative, "adrp x0, seven; ldr w0, [x0, :lo12:seven]; ret")
FUNCTION(f_branch, "cbnz x0, 1f; b gives_seven; 1: mov w0, 7; ret")
FUNCTION(f_jump, "b gives_seven")
FUNCTION(f_bit, "tbz x0, 0, 1f; b gives_seven; 1: mov w0, 7; ret")
FUNCTION(f_loop, "subs x0, x0, 1; b.gt f_loop; mov w0, 7; ret")
BARE(f_no_frame, "mov w0, 7; ret")
#define ALL f_bit
#endif

int main(void)
{
    int (*volatile all[])(long) = {f_relative, f_branch, f_jump, f_loop, f_no_frame, f_ifunc, ALL};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) CHECK(all[i](0) == 7 && all[i](3) == 7);
    say("shapes ok");
}

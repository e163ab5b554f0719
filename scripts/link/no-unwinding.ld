/* A panic aborts and no backtrace is taken, so nothing reads the tables that unwind the stack. */
SECTIONS {
  /DISCARD/ : { *(.eh_frame .gcc_except_table .gcc_except_table.*) }
} INSERT AFTER .text;

/* The kernel maps code in blocks of 64 KiB, whichever part of a block is run. So the code that a
   plain broker never runs is gathered here, where it takes no memory until it is used. */
SECTIONS {
  .text.optional : {
    *(.text.*7leveret5admin* .text.*leveret..admin..* .text.*serde_json* .text.*httparse*)
    *(.text.*7leveret5bench* .text.*leveret..bench..* .text.*hdrhistogram*)
    *(.text.*7leveret6shovel* .text.*leveret..shovel..* .text.*simple_dns*)
    *(.text.*7leveret3tls* .text.*leveret..tls..* .text.*rustls* .text.*webpki* .text.*4ring*)
    *(.text.*7leveret4demo* .text.*7leveret6client* .text.*7leveret3cli3ctl* .text.*7leveret3cli5bench*)
    *(.text.*gimli* .text.*addr2line* .text.*backtrace* .text.*rustc_demangle* .text.*miniz_oxide*)
  }
} INSERT AFTER .text;

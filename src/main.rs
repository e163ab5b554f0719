fn main() -> std::process::ExitCode {
    leveret::cli::main()
}

/// Stands in for the C library's stack walk, and finds no frames. A stripped binary could name none
/// of them, and with the walk goes the standard library's reader of debug information, 200 kB.
#[cfg(without_backtraces)]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn _Unwind_Backtrace(_visit: *const (), _state: *mut ()) -> std::ffi::c_int {
    0
}

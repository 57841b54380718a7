//! A progress bar on standard error. It shows only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mqstore::Progress;

/// One that is cleared when it is dropped.
pub fn bytes_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:<12}{wide_bar} {binary_bytes}/{binary_total_bytes}, {eta} left")
        .expect("the template is valid");
    ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// The bar is cleared when the closure is dropped.
pub fn bar() -> impl FnMut(Progress) {
    let bar = bytes_bar();
    move |progress| {
        if progress.done == 0 {
            bar.reset();
            bar.set_message(progress.pass);
            bar.set_length(progress.total);
        }
        bar.set_position(progress.done);
    }
}

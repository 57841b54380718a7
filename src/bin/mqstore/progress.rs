//! A progress bar on standard error. It shows only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mqstore::Progress;

/// The bar is cleared when the closure is dropped.
pub fn bar() -> impl FnMut(Progress) {
    let style = ProgressStyle::with_template("{msg:<12}{wide_bar} {binary_bytes}/{binary_total_bytes}, {eta} left")
        .expect("the template is valid");
    let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
    move |progress| {
        if progress.done == 0 {
            bar.reset();
            bar.set_message(progress.pass);
            bar.set_length(progress.total);
        }
        bar.set_position(progress.done);
    }
}

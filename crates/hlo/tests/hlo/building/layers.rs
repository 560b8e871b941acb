//! Activations, convolution and pooling.

use super::*;
use phlox_hlo::WindowOptions;

#[test]
fn activations_equal_their_formulas() {
    let at = |function: fn(Value) -> Value| run(|b| function(b.constant(vec![-1.0, 0.0, 2.0])));
    let x = [-1f64, 0.0, 2.0];
    let total: f64 = x.map(f64::exp).iter().sum();
    assert_close(&at(|x| x.relu()), &[0.0, 0.0, 2.0]);
    assert_close(&at(|x| x.silu()), &x.map(|x| x / (1.0 + (-x).exp())));
    assert_close(&at(|x| x.gelu()), &[-0.15865525393145707, 0.0, 1.9544997361036416]);
    assert_close(&at(|x| x.gelu_tanh()), &[-0.1588080093917233, 0.0, 1.954597694087775]);
    assert_close(&at(|x| (x + 1000.0).softmax(0)), &x.map(|x| x.exp() / total));
    assert_close(&at(|x| (x + 1000.0).log_softmax(0)), &x.map(|x| x - total.ln()));
    gives("{{0.5,0.5},{0.5,0.5}}", |b| counting(b, &[2]).broadcast_to(&[2, 2]).softmax(0));
}

#[test]
fn windows_slide_as_asked() {
    let plain = WindowOptions::default;
    let conv = |options: WindowOptions, expected| {
        gives(expected, |b| {
            let kernel = b.constant(vec![1.0, 10.0]).reshape(&[1, 1, 2]);
            (counting(b, &[1, 1, 5]) + 1.0).conv(kernel, &options).flatten(..)
        })
    };
    conv(plain(), "{21,32,43,54}");
    conv(plain().stride(&[2]).same_padding(), "{21,43,5}");
    conv(plain().dilation(&[2]).padding(&[(1, 0)]), "{20,31,42,53}");
    gives("{{{2,3},{26,31}}}", |b| counting(b, &[1, 4, 2]).conv(counting(b, &[2, 2, 1]), &plain().groups(2)));
    gives("true", |b| {
        let (x, kernel) = (counting(b, &[2, 4, 5, 6]), counting(b, &[6, 2, 2, 3]));
        let options = plain().groups(2).stride(&[1, 2]).same_padding();
        let first = x.conv(kernel, &options).transpose(&[0, 2, 3, 1]);
        let last = x.transpose(&[0, 2, 3, 1]).conv(kernel.transpose(&[2, 3, 1, 0]), &options.channels_last());
        first.eq(last).reduce_min(&[0, 1, 2, 3])
    });
    gives("{{{{5,7}}}} {{{{2.5,4.5}}}} {{{-1},{-1},{-2}}} {{{-0.5},{-1.5},{-2.5}}}", |b| {
        let (x, y) = (counting(b, &[1, 1, 2, 4]), -counting(b, &[1, 3, 1]) - 1.0);
        let padded = plain().stride(&[1]).padding(&[(1, 0)]).channels_last();
        b.tuple(&[
            x.max_pool(&[2], &plain()),
            x.avg_pool(&[2, 2], &plain()),
            y.max_pool(&[2], &padded),
            y.avg_pool(&[2], &padded),
        ])
    });
    fails("3 sizes for 2 spatial", |b| counting(b, &[1, 1, 2, 2]).max_pool(&[1, 1, 1], &plain()));
    fails("must be positive", |b| {
        counting(b, &[1, 1, 2]).max_pool(&[1], &plain().stride(&[0]).same_padding())
    });
    fails("differ in rank", |b| counting(b, &[1, 1, 2]).conv(counting(b, &[2]), &plain()));
}

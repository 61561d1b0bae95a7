//! Compares two streams token by token, in constant memory.

/// A longer token is compared in pieces, and never as a number.
const PIECE_BYTES: usize = 4096;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, PartialEq)]
pub enum Step {
    NeedsExpected,
    NeedsActual,
    Same,
    /// At this token, counting from 1.
    Differs(u64),
}

#[derive(Default)]
pub struct Comparison {
    /// Absolute or relative, for numbers.
    tolerance: Option<f64>,
    pub expected: Side,
    pub actual: Side,
    matched: u64,
}

#[derive(Default)]
pub struct Side {
    buffer: Vec<u8>,
    start: usize,
    is_inside_token: bool,
    has_ended: bool,
}

impl Side {
    /// `None` is the end of the stream.
    pub fn feed(&mut self, bytes: Option<&[u8]>) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend(bytes.unwrap_or_default());
        self.has_ended |= bytes.is_none();
    }

    /// The length of the next piece, and whether its token goes on; `None` until more is fed.
    fn peek(&mut self) -> Option<(usize, bool)> {
        if !self.is_inside_token {
            self.start += self.buffer[self.start..]
                .iter()
                .take_while(|byte| byte.is_ascii_whitespace())
                .count();
        }
        let rest = &self.buffer[self.start..];
        match rest.iter().take(PIECE_BYTES + 1).position(u8::is_ascii_whitespace) {
            Some(length) => Some((length, false)),
            None if rest.len() > PIECE_BYTES => Some((PIECE_BYTES, true)),
            None => self.has_ended.then_some((rest.len(), false)),
        }
    }

    fn take(&mut self, (length, goes_on): (usize, bool)) -> &[u8] {
        (self.start, self.is_inside_token) = (self.start + length, goes_on);
        &self.buffer[self.start - length..self.start]
    }
}

impl Comparison {
    pub fn new(tolerance: Option<f64>) -> Self {
        Self { tolerance, ..Self::default() }
    }

    /// Goes as far as what has been fed allows.
    pub fn advance(&mut self) -> Step {
        loop {
            let Some(expected) = self.expected.peek() else { return Step::NeedsExpected };
            let Some(actual) = self.actual.peek() else { return Step::NeedsActual };
            let is_long = self.expected.is_inside_token || expected.1 || actual.1;
            let (mut wanted, given) = (self.expected.take(expected), self.actual.take(actual));
            if self.matched == 0 {
                wanted = wanted.strip_prefix(BYTE_ORDER_MARK).unwrap_or(wanted);
            }
            let is_near = |tolerance| !is_long && is_near(wanted, given, tolerance);
            if expected.1 != actual.1 || (wanted != given && !self.tolerance.is_some_and(is_near)) {
                return Step::Differs(self.matched + 1);
            } else if expected.0 == 0 {
                return Step::Same;
            }
            self.matched += u64::from(!expected.1);
        }
    }
}

/// An expected whole number is a count or an index, so it has no relative tolerance.
fn is_near(expected: &[u8], actual: &[u8], tolerance: f64) -> bool {
    let number = |token: &[u8]| {
        std::str::from_utf8(token).ok()?.parse::<f64>().ok().filter(|number| number.is_finite())
    };
    let is_whole = |token: &[u8]| token.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-');
    number(expected).zip(number(actual)).is_some_and(|(wanted, given)| match is_whole(expected) {
        true => !is_whole(actual) && (wanted - given).abs() <= tolerance,
        false => (wanted - given).abs() <= tolerance * wanted.abs().max(1.0),
    })
}

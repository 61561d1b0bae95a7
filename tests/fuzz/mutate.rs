//! Seeded changes to bytes, and to JSON that stays JSON.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

pub struct Mutator(ChaCha8Rng);

fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, inner)| {
            pointers(inner, format!("{at}/{}", key.replace('~', "~0").replace('/', "~1")), all)
        }),
        Value::Array(items) => items
            .iter()
            .zip(0..)
            .for_each(|(inner, n): (_, u32)| pointers(inner, format!("{at}/{n}"), all)),
        _ => {}
    }
    all.push(at);
}

impl Mutator {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.random_range(0..end.max(1))
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    pub fn bytes(&mut self, original: &[u8]) -> Vec<u8> {
        let mut bytes = original.to_vec();
        for _ in 0..=self.below(3) {
            let start = self.below(bytes.len());
            let end = bytes.len().min(start + (1 << self.below(8)));
            let piece = match self.below(7) {
                0 => Vec::new(),
                1 => vec![*self.pick(&[0, 0x7f, 0x80, 0xff]); end - start],
                2 => (start..end).map(|_| self.0.random()).collect(),
                3 => bytes[start..end].iter().map(|byte| byte ^ 1 << self.below(8)).collect(),
                4 => bytes[start..end].repeat(*self.pick(&[2, 70, 2000])),
                5 => original[self.below(original.len())..].into(),
                _ => return bytes[..start].into(),
            };
            bytes.splice(start..end, piece);
        }
        bytes
    }

    /// Mostly keeps a value's type, so that the change gets past the parser to what uses it.
    pub fn json(&mut self, document: &mut Value) {
        let mut all = Vec::new();
        pointers(document, String::new(), &mut all);
        let other = document.pointer(self.pick::<String>(&all)).unwrap().clone();
        // Few values are amounts, and most that can go wrong starts with one.
        let is_amount = |value: &Value| {
            value.is_number() || value.as_str().is_some_and(|text| text.parse::<f64>().is_ok())
        };
        let amounts: Vec<_> =
            all.iter().filter(|at| document.pointer(at).is_some_and(is_amount)).cloned().collect();
        let all = if amounts.is_empty() || self.below(3) > 0 { all } else { amounts };
        let value = document.pointer_mut(self.pick::<String>(&all)).unwrap();
        match (self.below(8), value) {
            (0, value) => *value = other,
            (1, value) => {
                *value = self.pick(&[json!(null), json!([]), json!({}), json!("")]).clone()
            }
            (_, Value::Bool(flag)) => *flag ^= true,
            (_, value @ (Value::Number(_) | Value::Null)) => {
                let edges =
                    json!([0, 1, 2, 9, -1, 0.5, 1e308, -1e308, u32::MAX, i64::MAX, u64::MAX]);
                *value = self.pick(edges.as_array().unwrap()).clone();
            }
            (_, Value::String(text)) if text.parse::<f64>().is_ok() => {
                *text = (*self.pick(&["0", "-1", "79228162514264337593543950335", "1e-28"])).into()
            }
            (2, Value::String(text)) => {
                *text = (*self.pick(&["../../up", "/", "\0", "é\u{202e}", "9999-12-30"])).into()
            }
            (_, Value::String(text)) => *text = self.text(text),
            (choice, Value::Array(items)) if !items.is_empty() => {
                let index = self.below(items.len());
                if choice < 5 {
                    drop(items.remove(index))
                } else {
                    items.push(items[index].clone())
                }
            }
            (choice, Value::Object(fields)) if !fields.is_empty() => {
                let key = fields.keys().nth(self.below(fields.len())).unwrap().clone();
                let removed = fields.shift_remove(&key).filter(|_| choice < 5);
                fields.extend(removed.map(|inner| (key + "x", inner)));
            }
            (_, value) => *value = json!([other]),
        }
    }

    /// Changes one line's JSON, as in a stream of events, or else the bytes.
    pub fn text(&mut self, original: &str) -> String {
        let starts: Vec<_> =
            original.match_indices("data: ").map(|(at, _)| at + 6).chain([0]).collect();
        let (before, rest) = original.split_at(*self.pick(&starts));
        let (line, after) = rest.split_at(rest.find('\n').unwrap_or(rest.len()));
        match serde_json::from_str(line).ok().filter(|_| self.below(4) > 0) {
            Some(mut value) => {
                (0..=self.below(3)).for_each(|_| self.json(&mut value));
                format!("{before}{value}{after}")
            }
            None => String::from_utf8_lossy(&self.bytes(original.as_bytes())).into(),
        }
    }
}

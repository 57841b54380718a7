//! Random SQL92 expressions, and the properties of messages to try them on.

use fastrand::Rng;

const NAMES: [&str; 7] = ["a", "b", "A", "TAGS", "_x$1", "nothing", "in1"];
#[rustfmt::skip]
const NUMBERS: [&str; 20] = [
    "0", "1", "1", "2", "2", "3", "10", "2L", "1l", "2147483647", "2147483648", "9007199254740993",
    "9223372036854775807", "1.5", "2.", ".5", "2.0", "1e1", "15E-1", "1.e+308",
];
#[rustfmt::skip]
const ODD_NUMBERS: [&str; 12] = [
    "0.0", "1e-400", "4.9e-324", "1e309", "9223372036854775808", "0L", "01", "01.5", "0x1", "1.5f", "1e", "1.2.3",
];
#[rustfmt::skip]
const TEXTS: [&str; 12] = [
    "'a'", "'ab'", "'b'", "''", "'1'", "'2'", "'1.5'", "'true'", "'it''s'", "''''", "'grün 订'", "'-- /*'",
];
#[rustfmt::skip]
const KEYWORDS: [&str; 13] = [
    "AND", "OR", "NOT", "BETWEEN", "IN", "IS", "NULL", "TRUE", "FALSE", "CONTAINS", "STARTSWITH", "ENDSWITH", "LIKE",
];
#[rustfmt::skip]
const SIGNS: [&str; 24] = [
    "=", "<>", "<", "<=", ">", ">=", "(", ")", "(", ")", ",", "+", "-", "*", "!=", "==", "'", "\"a\"", ".", "--", "/*",
    "*/", "é", "\u{b}",
];
#[rustfmt::skip]
const BLANKS: [&str; 10] = ["", "", "  ", "\t", "\r\n", "\u{c}", "/**/", " /* a * 'b / **/ ", "-- or\n", " --\r"];
const COMMON_VALUES: [&str; 10] = ["1", "2", "3", "0", "-1", "1.5", "a", "ab", "true", "it's"];
/// Texts at the edges of what Java reads as a number.
#[rustfmt::skip]
const ODD_VALUES: [&str; 40] = [
    "", "TRUE", "false", "grün 订", "+2", "02", " 2", "2 ", "2L", "2.", ".5", "2.0", "-0", "-0.0", "1e1", "1.5f", "2D",
    "1e999", "NaN", "-NaN", "nan", "Infinity", "-Infinity", "inf", "2147483648", "-2147483648", "9007199254740992",
    "9223372036854775808", "0x2", "0x1.8p0", "٢", "1_0", "-0X.cP+1f", "0xAp0", "0x0p9999", "0xp1", "-１", "٢.0",
    "+-1", ".",
];

/// The first message has no properties. The others have most of those that expressions name.
pub fn messages(count: usize) -> Vec<Vec<(&'static str, &'static str)>> {
    let mut random = Rng::with_seed(0);
    let mut odd_values = ODD_VALUES.into_iter().cycle();
    let mut messages = vec![Vec::new(); count];
    for properties in &mut messages[1..] {
        for name in NAMES {
            match random.u8(..6) {
                0 => {}
                1 | 2 => properties.push((name, odd_values.next().unwrap())),
                _ => properties.push((name, random.choice(COMMON_VALUES).unwrap())),
            }
        }
    }
    messages
}

/// Most expressions follow the grammar. Some have stray tokens at their end or within, and some are only such tokens.
pub fn expression(seed: u64) -> String {
    let mut writer = Writer {
        random: Rng::with_seed(seed),
        tokens: Vec::new(),
    };
    let kind = writer.random.u8(..10);
    if kind > 0 {
        let depth = writer.random.u32(..4);
        writer.condition(depth);
    }
    if kind < 3 {
        for _ in 0..writer.random.u8(1..6) {
            writer.any_token();
        }
    }
    if kind == 3 {
        writer.any_token();
        let place = writer.random.usize(..writer.tokens.len());
        writer.tokens.swap_remove(place);
    }
    writer.into_text()
}

struct Writer {
    random: Rng,
    tokens: Vec<&'static str>,
}

impl Writer {
    /// Adds one of `choices`, each of which is tokens with spaces between, or none.
    fn words(&mut self, choices: &[&'static str]) {
        self.tokens
            .extend(self.random.choice(choices).unwrap().split_whitespace());
    }

    fn token(&mut self, choices: &[&'static str]) {
        self.tokens.push(self.random.choice(choices).unwrap());
    }

    fn any_token(&mut self) {
        let kinds: [&[&str]; 8] = [
            &NAMES,
            &NUMBERS,
            &ODD_NUMBERS,
            &TEXTS,
            &KEYWORDS,
            &KEYWORDS,
            &SIGNS,
            &SIGNS,
        ];
        let kind = self.random.choice(kinds).unwrap();
        self.token(kind);
    }

    fn condition(&mut self, depth: u32) {
        match self.random.u8(..6) {
            0..3 if depth > 0 => {
                self.condition(depth - 1);
                self.words(&["AND", "OR"]);
                self.condition(depth - 1);
            }
            3 if depth > 0 => {
                self.words(&["", "NOT", "NOT", "NOT NOT"]);
                self.in_parentheses(depth - 1);
            }
            _ => {
                self.operand(&NAMES, depth);
                // A property may stand alone, and comparisons may follow each other.
                for _ in 0..self.random.choice([0, 1, 1, 1, 1, 1, 1, 1, 1, 2]).unwrap() {
                    self.comparison(depth);
                }
            }
        }
    }

    fn in_parentheses(&mut self, depth: u32) {
        self.words(&["("]);
        self.condition(depth);
        self.words(&[")"]);
    }

    /// Adds an operator and what follows it.
    fn comparison(&mut self, depth: u32) {
        match self.random.u8(..10) {
            0..3 => {
                self.words(&["=", "<>"]);
                let usual = self.random.choice([&NUMBERS[..], &TEXTS, &NAMES, &["TRUE", "FALSE"]]);
                self.operand(usual.unwrap(), depth);
            }
            3..6 => {
                self.words(&["<", "<=", ">", ">="]);
                self.operand(&NUMBERS, depth);
            }
            6 => {
                self.words(&["BETWEEN", "NOT BETWEEN"]);
                self.operand(&NUMBERS[..6], depth);
                self.words(&["AND"]);
                self.operand(&NUMBERS, depth);
            }
            7 => {
                self.words(&["IN (", "NOT IN ("]);
                for _ in 0..self.random.u8(..6) {
                    self.token(&TEXTS);
                    self.words(&[","]);
                }
                self.operand(&TEXTS, 0);
                self.words(&[")"]);
            }
            8 => {
                self.words(&["", "NOT"]);
                self.words(&["CONTAINS", "STARTSWITH", "ENDSWITH"]);
                self.operand(&TEXTS, 0);
            }
            _ => self.words(&["IS NULL", "IS NOT NULL"]),
        }
    }

    /// Mostly adds one of `usual`, and otherwise any kind of operand.
    fn operand(&mut self, usual: &[&'static str], depth: u32) {
        match self.random.u8(..40) {
            0..4 => {
                self.words(&["-", "-", "+", "NOT"]);
                self.operand(usual, depth);
            }
            4 => {
                self.words(&["("]);
                self.operand(usual, depth);
                self.words(&[")"]);
            }
            5 | 6 if depth > 0 => self.in_parentheses(depth - 1),
            7..10 => self.token(&NAMES),
            10 | 11 => self.token(&NUMBERS),
            12 => self.token(&ODD_NUMBERS),
            13 => self.token(&TEXTS),
            14 => self.token(&["TRUE", "FALSE", "NULL"]),
            _ => self.token(usual),
        }
    }

    fn into_text(mut self) -> String {
        let mut text = String::new();
        for token in self.tokens {
            for letter in token.chars() {
                let is_lowered = KEYWORDS.contains(&token) && self.random.u8(..4) == 0;
                text.push(if is_lowered {
                    letter.to_ascii_lowercase()
                } else {
                    letter
                });
            }
            text += BLANKS.get(self.random.usize(..4 * BLANKS.len())).unwrap_or(&" ");
        }
        text
    }
}

//! Formats numbers and untrusted text for display.

use std::fmt::Display;

const MAX_CHARACTERS: usize = 500;

/// One line of bounded length, with nothing in it that a terminal would obey.
pub fn printable(text: impl Display) -> String {
    let text = text.to_string();
    let mut characters = text.trim().chars();
    let mut line = String::new();
    for character in characters.by_ref().take(MAX_CHARACTERS) {
        match character {
            '\n' | '\r' | '\t' => line.push(' '),
            // These change the direction of the text that follows.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => line.extend(character.escape_unicode()),
            _ if character.is_control() => line.extend(character.escape_unicode()),
            _ => line.push(character),
        }
    }
    line.extend(characters.next().map(|_| '…'));
    line
}

/// As in "`a`, `b`".
pub fn names(names: impl IntoIterator<Item: Display>) -> String {
    printable(names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", "))
}

pub fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// At least three significant digits, as in 0.123, 12.3 and 12,345.
pub fn number(value: f64) -> String {
    match value {
        0.0 | 99.95.. => count(value.round() as u64),
        9.995.. => format!("{value:.1}"),
        0.9995.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// Like [`number`], without zeros after the point: for values that the user chose.
pub fn round_number(value: f64) -> String {
    let text = number(value);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

pub fn time(seconds: f64) -> String {
    time_with(number, seconds)
}

pub fn round_time(seconds: f64) -> String {
    time_with(round_number, seconds)
}

fn time_with(number: fn(f64) -> String, seconds: f64) -> String {
    if seconds < 0.9995 { format!("{} ms", number(seconds * 1e3)) } else { format!("{} s", number(seconds)) }
}

/// Only a share of exactly zero is shown as 0%.
pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 1e-5 { "<0.001%".into() } else { format!("{}%", round_number(share * 100.0)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_text_cannot_steer_the_terminal() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}né"), r"a\u{1b}[2J b\u{202e}né");
        assert_eq!(printable("é".repeat(9999)).chars().count(), MAX_CHARACTERS + 1);
    }

    #[test]
    fn numbers_keep_three_digits() {
        assert_eq!([0.0, 0.1234, 9.999, 12_345.6].map(number), ["0", "0.123", "10.0", "12,346"]);
        assert_eq!([0.000_25, 0.999_9, 7.0].map(time), ["0.250 ms", "1.00 s", "7.00 s"]);
        assert_eq!([0.0, 1e-7, 0.001, 1.0].map(percent), ["0%", "<0.001%", "0.1%", "100%"]);
    }
}

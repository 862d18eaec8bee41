//! Puts words in order, however they were laid out on the page.

use unicode_normalization::char::is_combining_mark;

use super::WordsError;

/// The words of a text, as slices of it.
pub(super) struct Layout<'a> {
    /// By their numbers, or else row by row.
    pub(super) words: Vec<&'a str>,
    /// Column by column, if they stand in a grid and no numbers rule that out.
    pub(super) by_column: Option<Vec<&'a str>>,
}

impl<'a> Layout<'a> {
    pub(super) fn of(text: &'a str) -> Result<Self, WordsError> {
        // Each number is noted with how many words come before it.
        let (mut words, mut numbers, mut widths) = (Vec::new(), Vec::new(), Vec::new());
        for line in without_heading(text).split(['\r', '\n']).filter(|line| !is_comment(line)) {
            let before = words.len();
            for token in tokens(line) {
                match token.parse::<usize>() {
                    Ok(number) => numbers.push((number, words.len())),
                    Err(_) => words.push(token),
                }
            }
            widths.extend(Some(words.len() - before).filter(|width| *width > 0));
        }

        if numbers.is_empty() {
            let width = widths.first().filter(|first| widths.iter().all(|width| width == *first));
            let column = |start, width| words.iter().copied().skip(start).step_by(width);
            let by_column = width.map(|&width| (0..width).flat_map(|i| column(i, width)).collect());
            return Ok(Self { by_column: by_column.filter(|other| *other != words), words });
        }
        if numbers.len() == words.len() {
            let mut pairs: Vec<_> = numbers.iter().map(|it| it.0).zip(words).collect();
            pairs.sort_by_key(|pair| pair.0);
            let first = pairs[0].0.min(1);
            if !pairs.iter().map(|pair| pair.0).eq(first..first + pairs.len()) {
                return Err(WordsError::Numbering);
            }
            words = pairs.into_iter().map(|pair| pair.1).collect();
        } else {
            // Numbers that only head a group, as in "5-8", must agree with the order of the rows.
            numbers.dedup_by_key(|it| it.1);
            if numbers.iter().any(|&(number, before)| number != before + 1) {
                return Err(WordsError::Numbering);
            }
        }
        Ok(Self { words, by_column: None })
    }
}

/// Drops a start such as "Seed words:", which could pass for two words of the list.
fn without_heading(text: &str) -> &str {
    let is_heading = |start: &str| !start.contains(|c: char| c.is_ascii_digit());
    match text.split_once(':') {
        Some((start, rest))
            if is_heading(start) && !rest.contains(':') && tokens(start).count() < 8 =>
        {
            rest
        }
        _ => text,
    }
}

/// "#1" numbers a word instead.
fn is_comment(line: &str) -> bool {
    let rest = line.trim_start_matches(['\u{feff}', ' ', '\t']).strip_prefix('#');
    rest.is_some_and(|rest| !rest.trim_start().starts_with(|c: char| c.is_ascii_digit()))
}

/// The runs of digits and of letters. A Chinese character is a word by itself.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    let is_letter = |c: char| c.is_alphabetic() || is_combining_mark(c);
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|c: char| !is_letter(c) && !c.is_ascii_digit());
        let end = match rest.chars().next()? {
            first @ '\u{4e00}'..='\u{9fff}' => Some(first.len_utf8()),
            '0'..='9' => rest.find(|c: char| !c.is_ascii_digit()),
            _ => rest.find(|c| !is_letter(c)),
        };
        let token;
        (token, rest) = rest.split_at(end.unwrap_or(rest.len()));
        Some(token)
    })
}

//! Card, phone and IBAN numbers.
//!
//! Agents' text is full of dates, prices and ids. So digits and capitals are first turned into bit
//! masks, and only the few places where the masks have the right shape are read.

use std::ops::Range;

use super::{Hit, Kind, byte, byte_before, run_end, run_start};

const BLOCK: usize = 64;
const MAX_GROUPS: usize = 7;

pub(super) fn find(text: &[u8], hits: &mut Vec<Hit>) {
    let mut digits = mask(text, b'0', 10);
    let mut follows_digit = 0;
    for base in (0..text.len()).step_by(BLOCK) {
        let next = mask(text.get(base + BLOCK..).unwrap_or_default(), b'0', 10);
        let digit = u128::from(next) << BLOCK | u128::from(digits);
        let two = digit & digit >> 1;
        let starts = two as u64 & !(digits << 1 | follows_digit);
        if starts != 0 {
            let three = two & digit >> 2;
            let four = two & two >> 2;
            let long = four & (four >> 4 | four >> 5 | four >> 6);
            let grouped = three & (three >> 4 | three >> 5) & (four >> 8 | four >> 9);
            for start in bits((long | grouped) as u64 & starts, base) {
                let groups = Groups::read(text, start);
                hits.extend(groups.card().or_else(|| groups.national_phone()));
            }
            let capitals = mask(&text[base..], b'A', 26);
            // The first two places depend on the block before, so they are simply read.
            let after_country = (capitals << 1 & capitals << 2 & !(capitals << 3)) | 0b11;
            for start in bits(after_country & starts, base) {
                hits.extend(start.checked_sub(2).and_then(|country| iban(text, country)));
            }
        }
        (follows_digit, digits) = (digits >> (BLOCK - 1), next);
    }
    for plus in memchr::memchr_iter(b'+', text) {
        hits.extend(international_phone(text, plus));
    }
}

/// Which of the first 64 bytes are among the `count` characters from `first` on.
#[inline(always)]
fn mask(text: &[u8], first: u8, count: u8) -> u64 {
    let mut padded = [0; BLOCK];
    let block = text.first_chunk().unwrap_or_else(|| {
        padded[..text.len()].copy_from_slice(text);
        &padded
    });
    // This loop compiles to vector comparisons, and the product below gathers eight results.
    let mut flags = [0; BLOCK];
    for (flag, byte) in flags.iter_mut().zip(block) {
        *flag = u8::from(byte.wrapping_sub(first) < count);
    }
    let words = flags
        .as_chunks()
        .0
        .iter()
        .map(|eight| u64::from_le_bytes(*eight));
    if words.clone().fold(0, |any, word| any | word) == 0 {
        return 0;
    }
    words.rev().fold(0, |mask, word| {
        mask << 8 | word.wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

fn bits(mut mask: u64, base: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(base + bit)
    })
}

/// Runs of digits with single separators between them.
struct Groups<'a> {
    text: &'a [u8],
    start: usize,
    /// The length and the end of each.
    lens: [usize; MAX_GROUPS],
    ends: [usize; MAX_GROUPS],
    count: usize,
}

impl<'a> Groups<'a> {
    fn read(text: &'a [u8], start: usize) -> Self {
        let mut groups = Self {
            text,
            start,
            lens: [0; MAX_GROUPS],
            ends: [0; MAX_GROUPS],
            count: 0,
        };
        let mut at = start;
        while groups.count < MAX_GROUPS && byte(text, at).is_ascii_digit() {
            let end = run_end(text, at, |byte| byte.is_ascii_digit());
            (groups.lens[groups.count], groups.ends[groups.count]) = (end - at, end);
            groups.count += 1;
            at = end
                + match text[end..] {
                    [b')', b' ' | b'-', ..] | [b' ' | b'-', b'(', ..] | [0xc2, 0xa0, ..] => 2,
                    [b' ' | b'-' | b'.' | b'(' | b')', ..] => 1,
                    _ => break,
                };
        }
        groups
    }

    /// The first `count` groups, unless they are part of a word or of a decimal number.
    fn alone(&self, start: usize, count: usize) -> Option<Range<usize>> {
        let (text, end) = (self.text, self.ends[count - 1]);
        let is_glued = |near: u8, far: u8| {
            near.is_ascii_alphanumeric() || (near == b'.' && far.is_ascii_digit())
        };
        let is_extension = byte(text, end) == b'x' && count > 1;
        // After `e-` or `e+` come a number's last digits.
        let is_exponent = b"+-".contains(&byte_before(text, start, 1))
            && byte_before(text, start, 2) | 0x20 == b'e'
            && byte_before(text, start, 3).is_ascii_digit();
        let glued = is_glued(byte_before(text, start, 1), byte_before(text, start, 2))
            || is_exponent
            || (is_glued(byte(text, end), byte(text, end + 1)) && !is_extension);
        (!glued).then_some(start..end)
    }

    fn card(&self) -> Option<Hit> {
        const SHAPES: &[&[usize]] = &[
            &[4, 4, 4, 4, 3],
            &[4, 4, 4, 4],
            &[4, 6, 5],
            &[4, 6, 4],
            &[4, 4, 4, 3],
        ];
        let whole = (13..=19).contains(&self.lens[0]).then_some(1);
        let grouped = SHAPES
            .iter()
            .filter(|shape| self.lens.starts_with(shape))
            .map(|shape| shape.len());
        whole.into_iter().chain(grouped).find_map(|count| {
            let range = self.alone(self.start, count)?;
            let digits = self.text[range.clone()]
                .iter()
                .filter(|byte| byte.is_ascii_digit());
            let digits: Vec<u8> = digits.map(|digit| digit - b'0').collect();
            (is_issued(&digits) && passes_luhn(&digits)).then(|| Hit::new(range, Kind::Card))
        })
    }

    /// North American numbers, and those that begin with a trunk zero. Ten digits in a row could be
    /// any id, so they count only after words, or under a key, that say so.
    fn national_phone(&self) -> Option<Hit> {
        let text = self.text;
        let count = match (text[self.start], self.lens) {
            (b'2'..=b'9', [3, 3, 4, ..]) | (b'0', [3, 4, 4, ..] | [4, 3, 4, ..]) => 3,
            (b'0', [5, 6, ..]) if text[self.ends[0]] != b'.' => 2,
            (b'0' | b'2'..=b'9', [10, ..]) | (b'0' | b'1', [11, ..]) => {
                let range = self
                    .alone(self.start, 1)
                    .filter(|_| announces_phone(&text[..self.start]))?;
                return Some(Hit::new(range, Kind::Phone));
            }
            _ => return None,
        };
        let in_brackets = byte_before(text, self.start, 1) == b'(' && text[self.ends[0]] == b')';
        let mut start = self.start - usize::from(in_brackets);
        if let [.., b'1', b'-' | b'.'] = text[..start] {
            start -= 2;
        }
        let separator = text[self.ends[0]];
        let is_regular = in_brackets
            || count == 2
            || separator == text[self.ends[1]]
            || text[self.ends[1]] == b'-';
        // More groups joined in the same way make it an id or a row of figures.
        let goes_on = (self.count > count && text[self.ends[count - 1]] == separator)
            || (byte_before(text, start, 1) == separator
                && byte_before(text, start, 2).is_ascii_digit());
        let range = self
            .alone(start, count)
            .filter(|_| is_regular && !goes_on)?;
        Some(Hit::new(range, Kind::Phone))
    }
}

/// Whether the words at the end of a text say that a phone number follows.
fn announces_phone(before: &[u8]) -> bool {
    const CUES: &[&str] = &[
        "phone",
        "telephone",
        "cellphone",
        "tel",
        "cell",
        "mobile",
        "fax",
        "whatsapp",
        "dial",
        "call me",
        "call us",
        "call him",
        "call her",
        "call them",
        "text me",
        "reach me",
        "reached at",
        "contact me",
        "my number",
        "contact number",
    ];
    let is_in_phrase = |byte: u8| byte.is_ascii_alphabetic() || b" :#.'".contains(&byte);
    let start = run_start(before, before.len(), 32, is_in_phrase);
    let words = before[start..].split(|byte| !byte.is_ascii_alphabetic());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    (0..words.len()).any(|first| {
        CUES.iter().any(|cue| {
            let mut words = words[first..].iter();
            cue.split(' ').all(|wanted| {
                words
                    .next()
                    .is_some_and(|word| word.eq_ignore_ascii_case(wanted.as_bytes()))
            })
        })
    })
}

fn international_phone(text: &[u8], plus: usize) -> Option<Hit> {
    if !matches!(byte(text, plus + 1), b'1'..=b'9') || b")]+".contains(&byte_before(text, plus, 1))
    {
        return None;
    }
    let groups = Groups::read(text, plus + 1);
    let digits = |count: usize| groups.lens[..count].iter().sum::<usize>();
    let is_decimal = groups.count == 2
        && text[groups.ends[0]] == b'.'
        && !(groups.lens[0] <= 2 && groups.lens[1] == 10);
    // A line that a diff adds begins with a plus.
    let is_date = groups.lens.starts_with(&[4, 2, 2]);
    let least = if text[plus + 1] == b'1' { 11 } else { 9 };
    let most = if text[plus + 1] == b'1' { 11 } else { 15 };
    let mut counts = (1..=groups.count)
        .rev()
        .filter(|&count| (least..=most).contains(&digits(count)));
    let range = counts
        .find_map(|count| groups.alone(plus, count))
        .filter(|_| !is_decimal && !is_date)?;
    Some(Hit::new(range, Kind::Phone))
}

/// Whether a card network issues numbers of this length that begin this way.
fn is_issued(digits: &[u8]) -> bool {
    matches!(
        (digits, digits.len()),
        ([4, ..], 13 | 16 | 19)
            | ([5, ..] | [2, 2..=7, ..], 16)
            | ([3, 4 | 7, ..], 15)
            | ([3, 0 | 6 | 8 | 9, ..], 14 | 16)
            | ([3, 5, ..] | [6, ..], 16 | 19)
    )
}

fn passes_luhn(digits: &[u8]) -> bool {
    let weighted = digits
        .iter()
        .rev()
        .enumerate()
        .map(|(place, &digit)| match place % 2 {
            0 => u32::from(digit),
            _ => u32::from(digit * 2 % 10 + digit / 5),
        });
    weighted.sum::<u32>() % 10 == 0
}

/// Each country's code and the length of its numbers.
const IBAN_LENGTHS: &str = "AD24AE23AL28AT20AZ28BA20BE16BG22BH22BI27BR29BY28CH21CR22CY28CZ24DE22DJ27DK18DO28EE20EG29\
    ES24FI18FK18FO18FR27GB22GE22GI23GL18GR27GT28HN28HR21HU28IE22IL23IQ23IS26IT27JO30KW30KZ20LB28LC32LI21LT20LU20LV21\
    LY25MC27MD24ME22MK19MN20MR27MT31MU30NI28NL18NO15OM23PK24PL28PS29PT25QA29RO24RS22RU33SA24SC31SD18SE24SI19SK24SM27\
    SO23ST25SV28TL23TN24TR26UA29VA22VG24XK20YE30";

fn iban(text: &[u8], start: usize) -> Option<Hit> {
    if !text[start].is_ascii_uppercase() || byte_before(text, start, 1).is_ascii_alphanumeric() {
        return None;
    }
    let (countries, _) = IBAN_LENGTHS.as_bytes().as_chunks::<4>();
    let country = countries
        .binary_search_by(|entry| entry[..2].cmp(&text[start..start + 2]))
        .ok()?;
    let [_, _, tens, ones] = countries[country];
    let (mut end, mut remainder) = (start + 4, 0);
    let mut add = |character: u8| {
        let value = char::from(character).to_digit(36)?;
        remainder = (remainder * if value < 10 { 10 } else { 100 } + value) % 97;
        Some(())
    };
    for _ in 4..(tens - b'0') * 10 + ones - b'0' {
        end += usize::from(matches!(byte(text, end), b' ' | b'-'));
        add(byte(text, end))?;
        end += 1;
    }
    text[start..start + 4]
        .iter()
        .try_for_each(|&character| add(character))?;
    (remainder == 1 && !byte(text, end).is_ascii_alphanumeric())
        .then(|| Hit::new(start..end, Kind::Iban))
}

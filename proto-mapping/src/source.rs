//! What the reader needs from a span, so that it can read one without a copy.

/// An attribute value, one level deep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    /// No value, which counts as an absent attribute.
    Null,
    /// Text.
    Str(&'a str),
    /// A boolean.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A floating-point number.
    Double(f64),
    /// Bytes.
    Bytes(&'a [u8]),
    /// A list, to be read with [`ValueSource::items`].
    List,
    /// A map, to be read with [`ValueSource::entries`].
    Map,
}

/// An attribute value that is decoded only when asked for.
pub trait ValueSource<'a>: Copy {
    /// The value, or its shape.
    fn scalar(self) -> Scalar<'a>;
    /// The size of the value as stored, without decoding it.
    fn size(self) -> usize;
    /// The items of a list; nothing for any other value.
    fn items(self) -> impl Iterator<Item = Self>;
    /// The entries of a map; nothing for any other value.
    fn entries(self) -> impl Iterator<Item = (&'a [u8], Self)>;
}

/// A span event.
pub trait EventSource<'a>: Copy {
    /// How its attribute values are held.
    type Value: ValueSource<'a>;
    /// The event's name.
    fn name(self) -> &'a str;
    /// When it happened, in Unix nanoseconds.
    fn time(self) -> u64;
    /// Its attributes in order. Keys are UTF-8, and left as bytes to spare the check.
    fn attributes(self) -> impl Iterator<Item = (&'a [u8], Self::Value)>;
}

/// A finished span.
pub trait SpanSource<'a> {
    /// How its attribute values are held.
    type Value: ValueSource<'a>;
    /// How its events are held.
    type Event: EventSource<'a, Value = Self::Value>;
    /// The span's name.
    fn name(&self) -> &'a str;
    /// When it started, in Unix nanoseconds.
    fn start_time(&self) -> u64;
    /// The status message, if the status is Error.
    fn error(&self) -> Option<&'a str>;
    /// Its attributes in order, duplicates included. Keys are UTF-8, and left as bytes to spare the check.
    fn attributes(&self) -> impl Iterator<Item = (&'a [u8], Self::Value)>;
    /// Its events in order.
    fn events(&self) -> impl Iterator<Item = Self::Event>;
}

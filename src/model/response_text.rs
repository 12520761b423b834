//! Reads the body of a model server's response as text.

use bytes::Bytes;
use encoding_rs::UTF_8;
use futures_util::{Stream, StreamExt, stream};

/// Decodes a stream of bytes as UTF-8, wherever its chunks happen to end.
///
/// As the standard for server-sent events requires, a byte order mark is dropped and an invalid sequence becomes
/// U+FFFD. The event parser would stop at such a sequence.
pub fn decode_utf8<E>(chunks: impl Stream<Item = Result<Bytes, E>>) -> impl Stream<Item = Result<String, E>> {
    let mut decoder = UTF_8.new_decoder_with_bom_removal();
    // The final `None` tells the decoder that the stream has ended.
    chunks.map(Some).chain(stream::iter([None])).map(move |chunk| {
        let is_last = chunk.is_none();
        let bytes = chunk.transpose()?.unwrap_or_default();
        let capacity = decoder.max_utf8_buffer_length(bytes.len()).expect("a chunk is far smaller than usize::MAX");
        let mut text = String::with_capacity(capacity);
        // With that capacity, the decoder always consumes the whole chunk.
        let _ = decoder.decode_to_string(&bytes, &mut text, is_last);
        Ok(text)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_text_does_not_depend_on_where_the_chunks_end() {
        let bytes = ["é🌍".as_bytes(), b"\xff a\xf0\x9f b\xe4\xe4\xbd\xa0\x80\n"].concat();
        for size in 1..=bytes.len() {
            let chunks = stream::iter(bytes.chunks(size)).map(|chunk| Ok::<_, ()>(Bytes::copy_from_slice(chunk)));
            let text: String = decode_utf8(chunks).map(Result::unwrap).collect().await;
            assert_eq!(text, String::from_utf8_lossy(&bytes), "{size}");
        }
    }
}

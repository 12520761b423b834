//! An event stream's bytes as valid UTF-8. The standard reads a bad sequence as U+FFFD, where the parser would stop.

use bytes::Bytes;

#[derive(Default)]
pub struct Mender {
    /// The start of a character that the next chunk may finish.
    unfinished: Vec<u8>,
}

impl Mender {
    pub fn mend(&mut self, chunk: Bytes) -> Bytes {
        if self.unfinished.is_empty() && str::from_utf8(&chunk).is_ok() {
            return chunk;
        }
        let mut bytes = std::mem::take(&mut self.unfinished);
        bytes.extend_from_slice(&chunk);
        let last = bytes.utf8_chunks().last().map_or(&[][..], |piece| piece.invalid());
        if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
            self.unfinished = bytes.split_off(bytes.len() - last.len());
        }
        String::from_utf8_lossy(&bytes).into_owned().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_does_not_depend_on_where_the_chunks_end() {
        let bytes = ["é🌍".as_bytes(), b"\xff a\xf0\x9f b\xe4\xe4\xbd\xa0\x80\n"].concat();
        for size in 1..=bytes.len() {
            let mut mender = Mender::default();
            let mended: Vec<u8> = bytes.chunks(size).flat_map(|it| mender.mend(Bytes::copy_from_slice(it))).collect();
            assert_eq!(String::from_utf8(mended).unwrap(), String::from_utf8_lossy(&bytes), "{size}");
        }
    }
}

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;

const MESSAGE: &str = r#"{"error":{"message":"ช้าลงหน่อย 🎉"}}"#;

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// A gzipped error reply, in HTTP chunks of this size.
fn chunked(body: &[u8], size: usize) -> Vec<u8> {
    let mut reply =
        b"HTTP/1.1 429 No\r\nContent-Encoding: GZip\r\ntransfer-encoding: chunked\r\n\r\n".to_vec();
    for chunk in body.chunks(size).chain([&[][..]]) {
        reply.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    reply
}

#[tokio::test]
async fn gzip_is_asked_for_and_undone_however_it_is_split() {
    let twice = gzip(MESSAGE.as_bytes()).repeat(2);
    for size in [1, 7, 1000] {
        let (url, log) = always(&chunked(&twice, size)).await;
        let response = send(&direct(), &url).await.unwrap();
        assert!(!response.headers().contains_key("content-encoding"));
        assert_eq!(
            response.collect().await.unwrap().to_bytes(),
            MESSAGE.repeat(2)
        );
        assert!(log.heads()[0].contains("accept-encoding: gzip"));
    }
    assert_eq!(
        text(&direct(), &always(&chunked(b"", 1)).await.0)
            .await
            .unwrap(),
        ""
    );
}

#[tokio::test]
async fn a_flushed_event_arrives_before_the_stream_ends() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder
        .write_all(MESSAGE.as_bytes())
        .and_then(|()| encoder.flush())
        .unwrap();
    let reply = chunked(encoder.get_ref(), 1000);
    let (url, _) = always(reply.strip_suffix(b"0\r\n\r\n").unwrap()).await;
    let frame = send(&direct(), &url).await.unwrap().frame().await.unwrap();
    assert_eq!(frame.unwrap().into_data().unwrap(), MESSAGE);
}

#[tokio::test]
async fn a_bomb_comes_out_in_small_pieces() {
    let (url, _) = always(&chunked(&gzip(&vec![0; 4 << 20]), 1 << 20)).await;
    let mut response = send(&direct(), &url).await.unwrap();
    let mut total = 0;
    while let Some(frame) = response.frame().await {
        let piece = frame.unwrap().into_data().unwrap().len();
        assert!(piece <= 128 << 10, "{piece}");
        total += piece;
    }
    assert_eq!(total, 4 << 20);
}

#[tokio::test]
async fn damaged_gzip_is_an_error_or_still_the_right_text() {
    let (whole, transport) = (gzip(MESSAGE.as_bytes()), direct());
    for at in 1..whole.len() {
        let (url, _) = always(&chunked(&whole[..at], 1000)).await;
        let error = text(&transport, &url).await.unwrap_err();
        assert!(error.to_string().contains("not valid gzip"));

        let mut flipped = whole.clone();
        flipped[at] ^= 0x55;
        let (url, _) = always(&chunked(&flipped, 5)).await;
        assert!(
            text(&transport, &url)
                .await
                .ok()
                .is_none_or(|text| text == MESSAGE)
        );
    }
}

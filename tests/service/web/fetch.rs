//! What `web_fetch` makes of a response, and where it refuses to go.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;
use crate::support::samples::{docx, pdf, text_page};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn site_for(server: &WebServer) -> Site {
    site_with(json!({"fetch": [server.host]}))
}

#[test]
fn a_page_is_its_main_content_as_markdown() {
    let html = r##"<html><head><title>Knots</title><style>p {}</style></head><body>
        <header>A site</header><nav><a href="/">Home</a></nav><div>Cookies?</div>
        <main><header><h1>Bowline<a href="#top">¶</a></h1></header><script>noise()</script>
        <p>See <a href="../more?a=1&amp;b" title="t">more_of</a> &amp; <img src="k.png" alt="a knot">.</p>
        <div class="highlight-python"><pre><b>if</b> a_b &lt; <a href="x">2</a>:
    tie("*")</pre></div>
        <table><tr><td>Knot<td colspan=2>Load<tr><th rowspan=2>Reef<td>1<td>a|b<tr><td>2<td>c</table>
        </main><footer>Imprint</footer></body></html>"##;
    let server = WebServer::new();
    let page =
        server.put("/docs/knots/a", Page::of("Text/HTML", gzip(html.as_bytes())).header("content-encoding", "gzip"));
    let old = server.put("/old", Page::redirect("docs/knots/a"));
    let [result] = results_of(&mut site_for(&server), [fetch(&old)]);
    let docs = server.url("/docs");
    let expected = format!(
        "[Redirected to {page}]\nTitle: Knots\n\n# Bowline\n\n\
         See [more_of]({docs}/more?a=1&b) & ![a knot]({docs}/knots/k.png).\n\n\
         ```python\nif a_b < 2:\n    tie(\"*\")\n```\n\n\
         | Knot | Load |   |\n| - | - | - |\n| Reef | 1 | a\\|b |\n| Reef | 2 | c |"
    );
    assert_eq!(text(&result["content"]), expected);
}

#[test]
fn text_is_decoded_as_declared_and_documents_are_converted() {
    let utf16: Vec<_> = "\u{feff}<p>café".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let equivalent = b"<meta http-equiv=Content-Type content='text/html; charset=Shift_JIS'>\x93\xfa\x96\x7b";
    let cases = [
        (Page::of("text/html; Charset=\"ISO-8859-1\"", b"<meta charset=utf-8>caf\xe9"), "café"),
        (Page::of("text/html", b"<meta charset=windows-1251>\xe4\xe0"), "да"),
        (Page::of("text/html", equivalent), "日本"),
        (Page::of("text/html; charset=latin1", utf16), "café"),
        (Page::of("text/plain; charset=latin1", b"<p>caf\xe9\r\nb"), "<p>café\nb"),
        (Page::of("application/json", r#"{"a_b": 1}"#), r#"{"a_b": 1}"#),
        (Page::of("text/html", pdf(&[text_page(&["Paper"])])), "[Page 1 of 1]\nPaper"),
        (Page::of("application/octet-stream", docx("<p><r><t>Letter</t></r></p>")), "Letter"),
        (
            Page::of(
                "text/html",
                "2<sup>7</sup> is <s>27</s> 2<sup>8 - 1</sup><sup><a href='https://a.example/'>1</a></sup>",
            ),
            "2^7 is ~~27~~ 2^(8 - 1)[1](https://a.example/)",
        ),
        (Page::of("text/html", "<pre><div>a</div><div></div><div>b</div></pre>"), "```\na\n\nb\n```"),
        (Page::of("text/html", "<article>One</article><article>Two</article>"), "One\n\nTwo"),
        (
            Page::of("text/html", "<math><mfrac><mn>1</mn><msup><mn>2</mn><mn>3</mn></msup></mfrac></math>"),
            "(1)/(2^(3))",
        ),
        (Page::of("text/html", r"<p>So <math alttext='\pi^2'><msup><mi>π</mi><mn>2</mn></msup></math>"), r"So `\pi^2`"),
        (
            Page::of("text/html", r#"<meta http-equiv=Refresh content="0; URL='https://a.example/b?c=1'">"#),
            "[The page sends a browser on to https://a.example/b?c=1]",
        ),
    ];
    let server = WebServer::new();
    let calls: [_; 14] = std::array::from_fn(|index| fetch(&server.put(&format!("/{index}"), cases[index].0.clone())));
    assert_eq!(column(&results_of(&mut site_for(&server), calls), "content"), cases.map(|(_, expected)| expected));
}

#[test]
fn https_trusts_the_roots_in_ssl_cert_file_and_no_others() {
    let authority = TestAuthority::new();
    let host = format!("localhost:{}", authority.serve("localhost", Router::new().fallback(async || "Secure")));
    let fetch_with = |roots: std::path::PathBuf| {
        let mut site = site_with(json!({"fetch": [host]}));
        site.env("SSL_CERT_FILE", roots);
        let [result] = results_of(&mut site, [fetch(&format!("https://{host}/"))]);
        result
    };
    assert_eq!(fetch_with(authority.roots_file())["content"], "Secure");
    let other = TestAuthority::new();
    assert_failed(&fetch_with(other.roots_file()), "io_error", "invalid peer certificate");
    assert_failed(&fetch_with(other.roots_file().with_extension("missing")), "io_error", "SSL_CERT_FILE");
}

#[test]
fn a_long_page_is_fetched_once_and_read_in_parts() {
    let lines: Vec<_> = (0..20_000).map(|number| format!("é {number}")).collect();
    let web = WebServer::new();
    let url = web.put("/long", Page::of("text/plain", lines.join("\n")));
    let model = Model::new();
    let server = site_for(&web).model(&model).start();
    server.begin("Read.");
    let mut request = model.request();
    let mut parts = Vec::new();
    let mut next_offset = Some(0);
    while let Some(offset) = next_offset {
        request.call("web_fetch", json!({"url": url, "offset": offset}));
        request = model.request();
        let result = request.transcript().pop().unwrap().replacen("tool: ", "", 1);
        let (part, note) = result.split_once("\n[There is more").unwrap_or((&result, ""));
        next_offset = note.split_once("offset=").map(|(_, rest)| rest.trim_end_matches(".]").parse::<u32>().unwrap());
        parts.push(part.to_owned());
    }
    assert!(parts.len() > 1 && parts.join("\n") == lines.join("\n"));
    assert_eq!(web.visits().len(), 1);

    web.put("/long", Page::of("text/plain", "Changed."));
    request.call("web_fetch", json!({"url": url}));
    assert_eq!(model.request().transcript().pop().unwrap(), "tool: Changed.");
}

#[test]
fn what_is_not_listed_is_not_reached_even_by_a_redirect() {
    let listed = WebServer::new();
    let unlisted = WebServer::new();
    let [direct, redirected, to_file, with_password, no_scheme] = results_of(
        &mut site_for(&listed),
        [
            fetch(&unlisted.url("/")),
            fetch(&listed.put("/away", Page::redirect(&unlisted.url("/")))),
            fetch(&listed.put("/file", Page::redirect("file:///nothing"))),
            fetch(&format!("http://{}@{}/", listed.host, unlisted.host)),
            fetch("page.html"),
        ],
    );
    assert_failed(&direct, "policy_denied", "is not in web.fetch");
    assert_failed(&redirected, "policy_denied", &format!("redirects to {}", unlisted.url("/")));
    assert_failed(&to_file, "invalid_arguments", "Only http and https");
    assert_failed(&with_password, "invalid_arguments", "user name");
    assert_failed(&no_scheme, "invalid_arguments", "https://");
    assert!(unlisted.visits().is_empty());
}

#[test]
fn the_open_web_has_no_private_address_in_any_spelling() {
    let private = WebServer::new();
    let hosts = ["127.0.0.1", "LOCALHOST.", "127.1", "0x7f000001", "[::ffff:127.0.0.1]"];
    let calls = hosts.map(|host| fetch(&private.url("/").replace("127.0.0.1", host)));
    for result in results_of(site_with(json!({"fetch": true})).auto_approve(), calls) {
        assert_failed(&result, "policy_denied", "not a public address");
    }
    assert!(private.visits().is_empty());
}

#[test]
fn a_listed_name_is_reached_at_its_checked_address() {
    let server = WebServer::new();
    let url = server.put("/", Page::of("text/plain", "Here.")).replace("127.0.0.1", "localhost.");
    let mut site = site_with(json!({"fetch": [server.host.replace("127.0.0.1", "localhost")]}));
    assert_eq!(results_of(&mut site, [fetch(&url)])[0]["content"], "Here.");
}

#[test]
fn a_response_that_cannot_be_used_is_an_error_with_its_cause() {
    let bomb = gzip(&[b' '; 1 << 20]).repeat(33);
    // This cell is repeated in all 1,000 rows.
    let wide_cell = format!("<td rowspan=1000>{}", "a".repeat(2 << 20));
    let vast_table = format!("<table><tr>{wide_cell}{}", "<tr>".repeat(999));
    let cases = [
        (Page::redirect("/0"), "limit_exceeded", "more than 10 times"),
        (Page::of("text/plain", bomb).header("content-encoding", "gzip"), "limit_exceeded", "more than 32 MiB"),
        (Page::of("text/plain", vec![b' '; 33 << 20]), "limit_exceeded", "more than 32 MiB"),
        (Page::of("text/plain", "a").header("content-encoding", "br"), "tool_failed", "br"),
        (Page::of("application/zip", b"\0\x01"), "invalid_arguments", "binary file of 2 bytes (application/zip)"),
        (Page::of("application/pdf", "Nonsense"), "invalid_arguments", "not a PDF"),
        (Page::of("text/html", vast_table), "limit_exceeded", "1024 MiB of memory"),
        (Page::default().status(404), "not_found", "HTTP 404"),
        (Page::default().status(503), "io_error", "HTTP 503"),
    ];
    let server = WebServer::new();
    let calls: [_; 9] = std::array::from_fn(|index| fetch(&server.put(&format!("/{index}"), cases[index].0.clone())));
    for (result, (_, code, cause)) in results_of(&mut site_for(&server), calls).iter().zip(cases) {
        assert_failed(result, code, cause);
    }
}

#[test]
fn fetches_overlap_and_run_again_after_a_crash() {
    let web = WebServer::new();
    let urls = ["/a", "/b"].map(|path| web.put(path, Page { stalls: true, ..Page::default() }));
    let mut site = site_for(&web);
    let server = site.replies([together(urls.map(|url| fetch(&url))), say("Done.")]).start();
    let execution = server.begin("Go.");
    until("both requests", || web.visits().len() == 2);
    server.kill();

    for path in ["/a", "/b"] {
        web.put(path, Page::of("text/plain", "Back."));
    }
    assert_eq!(column(&results(&site.start().history(&execution)), "content"), ["Back."; 2]);
}

#[test]
fn a_cancel_ends_a_fetch() {
    let web = WebServer::new();
    let url = web.put("/", Page { stalls: true, ..Page::default() });
    let mut site = site_for(&web);
    let server = site.replies([fetch(&url)]).start();
    let execution = server.begin("Go.");
    until("the request", || !web.visits().is_empty());
    assert_eq!(server.cancel(&execution)["status"], "cancelled");
    assert_eq!(results(&server.history(&execution))[0]["error"]["code"], "cancelled");
}

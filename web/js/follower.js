// Keeps the end of a growing text in view, until the reader scrolls up.

const SLACK_PIXELS = 40;

export class Follower {
  #scroller;
  #button;
  #following = true;
  #top = 0;

  /** The button shows while the end is out of view, and leads back to it. */
  constructor(scroller, content, button) {
    this.#scroller = scroller;
    this.#button = button;
    const observer = new ResizeObserver(() => {
      this.#look();
      if (this.#following) this.follow();
    });
    observer.observe(scroller);
    observer.observe(content);
    scroller.addEventListener("scroll", () => this.#look());
    // A small turn of the wheel may be undone by the next token before it shows as scrolling.
    const onWheel = ({ deltaY }) => deltaY < 0 && scroller.scrollTop > 0 && this.release();
    scroller.addEventListener("wheel", onWheel, { passive: true });
    button.addEventListener("click", () => this.follow());
  }

  follow() {
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#top = this.#scroller.scrollTop;
    this.#following = this.#button.hidden = true;
  }

  /** For when the reader turns to something above the end. */
  release() {
    this.#following = false;
  }

  #look() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    const below = scrollHeight - clientHeight - scrollTop;
    if (scrollTop < this.#top && below > 1) this.#following = false;
    if (scrollTop > this.#top && below < SLACK_PIXELS) this.#following = true;
    this.#top = scrollTop;
    this.#button.hidden = this.#following || below < SLACK_PIXELS;
  }
}
